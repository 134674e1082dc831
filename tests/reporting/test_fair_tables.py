"""Orders, budgets, reference rows and paired differences, on copies of a few real runs."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cl_lightning.cli.main import main
from cl_lightning.plots.comparison import MeanAndStd, accuracy_against_cost
from cl_lightning.reporting import report
from cl_lightning.reporting.paired import mean_with_interval
from tests.helpers import results, write_config

PROBE = ["--model=LinearProbe", "--model.epochs=1"]
RUNS = {
    "means-1": ["--model=NME", "--seed_everything=1"],
    "means-2": ["--model=NME", "--seed_everything=2"],
    "joint-1": [*PROBE, "--data.num_tasks=1"],
    "probe-1": [*PROBE, "--data.augmentation.flip=0"],
    "replay-1": ["--model=ExperienceReplay", "--model.buffer_size=5", "--model.rank=1"],
}


@pytest.fixture(scope="module")
def real(tmp_path_factory, vit, colours):
    folder = tmp_path_factory.mktemp("real")
    config = write_config(folder / "tiny.yaml", vit, colours)
    shared = [f"--config={config}", "--data.class_order=numpy", "--data.validation_fraction=0.25"]
    shared.append("--trainer.store_megabytes=0")
    for name, flags in RUNS.items():
        place = [f"--experiment={name[:-2]}", f"--trainer.default_root_dir={folder / name}"]
        assert main(["fit", *shared, *flags, *place]) == 0
    return folder


def cells(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    return [line.strip("| ").replace(" (validation)", "").split(" | ") for line in lines[2:]]


def test_seeds_move_the_class_order_and_make_one_row(cli, real):
    for seed in (1, 2):
        order = [f"class0{label}" for label in np.random.RandomState(seed).permutation(6)]
        assert results(real / f"means-{seed}")["provenance"]["class_order"] == order
    done = cli("report", real / "means-1", real / "means-2").ok()
    assert [row[:2] for row in cells(done.out)] == [["means", "2"]]
    assert "warning" not in done.err
    assert "differ in class order" in cli("report", real / "means-2", real / "probe-1").ok().err
    assert "100.00" in cli("test", "--ckpt_path", real / "means-2").ok().out


def test_a_report_states_the_budgets_and_sets_the_references_apart(cli, real):
    done = cli("report", *real.glob("*-1"), "--out=out").ok()
    assert "warning" not in done.err
    labels = [row[0] for row in cells(done.out)]
    assert (set(labels[:2]), set(labels[2:])) == ({"means", "probe"}, {"joint ‡", "replay ‡"})
    text = done.out.replace(" (validation)", "")
    assert "joint learns all classes at once" in text
    assert "replay rehearses up to 5 old images" in text
    [epochs] = [line for line in text.splitlines() if "differ in epochs" in line]
    assert "replay: 2." in epochs and ": 1." in epochs and "means" not in epochs
    assert "probe: flip 0.0." in text and "image settings" not in text
    assert r"$^\ddagger$" in Path("out/report.tex").read_text()
    assert 'class="reference"' in Path("out/report.html").read_text()


def test_an_upper_bound_is_drawn_as_a_level_and_not_as_a_first_task(cli, real, monkeypatch):
    figures = []
    monkeypatch.setattr(report, "pdf", lambda figure: figures.append(figure) or b"")
    cli("report", real / "joint-1", real / "replay-1", real / "means-1", "--out=out").ok()
    drawn = figures[0].axes[0].lines
    [level] = [line for line in drawn if line.get_linestyle() == "--"]
    assert list(level.get_ydata()) == [results(real / "joint-1")["final_average_accuracy"]] * 2
    assert [list(line.get_xdata()) for line in drawn if line is not level] == [[1, 2, 3]] * 2


@pytest.mark.parametrize("costs", [(1.05, 1.09), (5.3, 71), (0.001, 9000)])
def test_the_axis_of_a_cost_has_a_few_plain_numbers(costs):
    points = [(f"row {cost}", cost, MeanAndStd(50, None)) for cost in costs]
    figure = accuracy_against_cost(points, "cost", "accuracy")
    figure.draw_without_rendering()
    [axes] = figure.axes
    low, high = axes.get_xlim()
    numbers = [float(label.get_text()) for label in axes.get_xticklabels()]
    assert 2 <= len([number for number in numbers if low <= number <= high]) <= 10


def test_the_paired_interval_is_that_worked_by_hand(cli, real):
    # The differences are 1, 2 and 3: mean 2, s = 1, and t(0.975, 2) / √3 = 4.303 / 1.732 = 2.484.
    accuracies = {"base": {1: 50, 2: 70, 3: 60, 4: 0}, "new": {3: 63, 1: 51, 2: 72}, "one": {2: 69}}
    for name, by_seed in accuracies.items():
        for place, (seed, accuracy) in enumerate(by_seed.items()):
            folder = Path(shutil.copytree(real / "means-1", f"runs/{name}{place}"))
            content = results(folder) | {"experiment": name, "last_accuracy": accuracy}
            content["provenance"]["seed"] = seed
            (folder / "results.json").write_text(json.dumps(content))
    metrics = ["--metrics", "last_accuracy", "evaluation_sizes/0", "cost/train_gflops"]
    done = cli("report", "runs", "--against=base (validation)", "--out=out", *metrics).ok()
    differences = {row[0]: row[-1] for row in cells(done.out)}
    assert differences == {"base": "–", "new": r"+2.00 [-0.48, +4.48]", "one": "-1.00"}
    assert "count_operations" in done.err
    with Path("out/report.csv").open() as file:
        assert {row["evaluation_sizes/0_mean"] for row in csv.DictReader(file)} == {"4.0"}

    interval = stats.ttest_rel([51, 72, 63], [50, 70, 60]).confidence_interval()
    assert mean_with_interval([1, 2, 3])[1:3] == pytest.approx(tuple(interval))
    assert mean_with_interval([1, 1]) == (1, 1, 1, 2)
    cli("report", "runs", "--against=bsae").refused("--against", "base (validation)")
    cli("report", "runs", "--metrics=forgeting").refused("'forgetting'")
