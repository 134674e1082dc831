"""PILOT's protocol: its cuts, its class order and its figures."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from cl_lightning.data.streams.building import build_stream
from cl_lightning.metrics.accuracy import AccuracyMatrix
from cl_lightning.reporting.runs import read_run
from tests.helpers import results


def test_last_and_average_on_unequal_tasks():
    # Sets of 10, 30 and 60 images. Right after each task: 9 of 10, 28 of 40, and 65 of 100.
    matrix = AccuracyMatrix([[(9, 10)], [(7, 10), (21, 30)], [(2, 10), (15, 30), (48, 60)]])
    assert matrix.pooled_curve == [90, 70, 65]
    figures = matrix.summary()
    assert (figures["last_accuracy"], figures["average_incremental_accuracy"]) == (65, 75)
    assert figures["final_average_accuracy"] == 50


@pytest.mark.parametrize(
    ("first", "later", "sizes"),
    [(0, 2, [2, 2, 2]), (None, 4, [4, 2]), (3, 2, [3, 2, 1]), (1, 9, [1, 5]), (6, 1, [6])],
)
def test_b_m_inc_n(colours, first, later, sizes):
    data = cl.TaskStreamDataModule(root=colours, first_task_classes=first, classes_per_task=later)
    assert [len(x.class_names) for x in build_stream(data.settings, 1, decode=False).tasks] == sizes


def test_a_run_has_the_figures_and_an_older_file_yields_them(cli, config):
    flags = ["--model=LinearProbe", "--data.first_task_classes=3", "--data.classes_per_task=2"]
    cli("fit", "--config", config, *flags).ok()
    stored = results()
    assert stored["evaluation_sizes"] == [15, 10, 5]
    rows = [[x for x in row if x is not None] for row in stored["accuracy_matrix"]]
    curve = [np.average(row, weights=[15, 10, 5][: len(row)]) for row in rows]
    assert stored["pooled_curve"] == pytest.approx(curve)
    new = {name: stored.pop(name) for name in ("last_accuracy", "average_incremental_accuracy")}
    Path("run/results.json").write_text(json.dumps(stored | {"format_version": 1}))
    assert {x: read_run(Path("run")).metrics[x] for x in new} == pytest.approx(new)
    cli("fit", "--config", config, "--data.classes_per_task=7").refused("only 6 classes")


def test_a_pilot_folder_comes_in_the_order_of_its_logs(cli):
    train = write_colours(Path("data/cub"), range(200), train_images=1)
    names = sorted(x.name for x in (train / "train").iterdir())
    printed = cli("fit", "--config=evoprompt_cifar", "--config=data/pilot_cub", "--print_config")
    settings = yaml.safe_load(printed.ok().out)["data"] | {"augmentation": cl.Augmentation()}
    task_samples = build_stream(cl.TaskStreamDataModule(**settings).settings, 1, decode=False).tasks
    assert len(task_samples) == 20
    assert list(task_samples[0].class_names) == [
        names[x] for x in (168, 136, 51, 9, 183, 101, 171, 99, 42, 159)
    ]
