import math
from dataclasses import replace

import pytest
import torch

from cl_lightning.metrics.accuracy import AccuracyMatrix, SetAccuracy
from cl_lightning.metrics.distances import ClassDistances
from cl_lightning.metrics.grouping import grouping_scores
from tests.grouping_helpers import GROUPING_CASES
from tests.helpers import GOLDEN
from tests.method_helpers import task


def test_a_matrix_worked_by_hand_with_unequal_tasks():
    # Sets of 10, 20 and 50 images. Set 1 peaks after task 2; set 2 peaks only at the very end.
    matrix = AccuracyMatrix([[(8, 10)], [(9, 10), (12, 20)], [(5, 10), (14, 20), (45, 50)]])
    assert matrix.square == [[80, None, None], [90, 60, None], [50, 70, 90]]
    assert matrix.summary() == pytest.approx(
        {
            "final_average_accuracy": 70,
            "cumulative_average_accuracy": 75,  # (80 + 75 + 70) / 3
            "pooled_accuracy": 80,  # 64 of 80
            "last_accuracy": 80,
            "average_incremental_accuracy": 230 / 3,  # 8 of 10, 21 of 30, and 64 of 80
            "forgetting": 15,  # (90 − 50 + 60 − 70) / 2
            "backward_transfer": -10,  # (50 − 80 + 70 − 60) / 2
        }
    )


def test_golden_metrics():
    inputs, expected = GOLDEN["metrics"]["inputs"], GOLDEN["metrics"]["outputs"]
    counts = [list(zip(row, inputs["test_sizes"], strict=False)) for row in inputs["correct"]]
    matrix = AccuracyMatrix(counts)
    pooled = [AccuracyMatrix(counts[: end + 1]).pooled_accuracy for end in range(3)]
    measured = {
        "acc": matrix.final_average_accuracy,
        "pooled": matrix.pooled_accuracy,
        "average_incremental": sum(pooled) / 3,
        "forget_released": matrix.forgetting_released,
    }
    assert {name: x / 100 for name, x in measured.items()} == pytest.approx(expected, abs=1e-3)


def test_one_task_has_no_forgetting_figure():
    matrix = AccuracyMatrix([[(1, 2)]])
    assert (matrix.forgetting, matrix.backward_transfer, matrix.forgetting_released) == (
        None,
        None,
        0,
    )


def test_a_mean_over_a_null_is_null():
    matrix = AccuracyMatrix([[(1, 2)], [None, (2, 2)]])
    assert matrix.square == [[50, None], [None, 100]]
    assert set(matrix.summary().values()) == {None}


def test_a_set_without_images_is_left_out_of_every_figure():
    none = (0, 0)
    matrix = AccuracyMatrix([[none], [none, (8, 10)], [none, (6, 10), none]])
    assert matrix.square[-1] == [None, 60, None]
    assert matrix.summary() == AccuracyMatrix([[(8, 10)], [(6, 10), none]]).summary()
    assert list(matrix.summary().values()) == [60, 70, 60, 60, 70, 20, -20]


def test_hits_are_counted_per_set():
    metric = SetAccuracy(2)
    metric.update(1, torch.arange(3), torch.tensor([0, 1, 1]))
    metric.update(1, torch.arange(1), torch.tensor([0]))
    assert metric.compute().tolist() == [[0, 0], [3, 4]]


def test_class_distances_worked_by_hand():
    metric = ClassDistances(num_classes=3, width=2)
    metric.update(torch.tensor([[2.0, 0], [0, 5], [-3, 0]]), torch.tensor([0, 0, 2]))
    # Class 0 has the mean (½, ½), √½ from both images. Class 2 is the single point (−1, 0).
    distances = {name: float(value) for name, value in metric.compute().items()}
    assert distances == pytest.approx({"within": math.sqrt(0.5) / 2, "between": math.sqrt(2.5)})


def test_a_set_that_recurs_counts_once():
    case = GROUPING_CASES["metrics_with_a_repeat"]
    tasks = [
        replace(task(index, [0]), evaluation_set=f"set{origin}")
        for index, origin in enumerate(case["dataset_of_task"])
    ]
    counts = [[(row[t], 100) for row in case["accuracy"][: t + 1]] for t in range(4)]
    matrix = AccuracyMatrix(counts, tasks)
    assert matrix.sets == ["set0", "set1", "set2"]
    assert matrix.square[1:] == [[70, 60, None], [76, 50, None], [72, 55, 40]]
    assert matrix.final_average_accuracy == pytest.approx(case["last_accuracy"])
    assert matrix.pooled_accuracy == pytest.approx(case["last_accuracy"])
    assert matrix.forgetting == pytest.approx(case["forgetting"])


def test_groups_are_scored_against_the_tasks_origins():
    assert set(grouping_scores([1, 0, 1], ["a", "b", "a"]).values()) == {2, 1}
    split = grouping_scores([0, 0, 1, 2], ["a", "a", "b", "b"])
    assert split["adjusted_rand_index"] == pytest.approx(4 / 7)
    assert split["normalized_mutual_information"] == pytest.approx(0.8)
    assert grouping_scores([0, 0], ["only the task of this run"]) == {"num_groups": 1}
