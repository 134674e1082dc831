"""Equal budgets, replicates, ablations that share a search, and what their table shows."""

import csv
from pathlib import Path

import pytest

from cl_lightning.config.fit_config import FitConfig
from cl_lightning.contract.tiny import write_colours
from cl_lightning.studies.plan import cells_of
from cl_lightning.studies.spec import read_study
from tests.helpers import results


def test_an_equal_budget_replaces_all_that_the_configs_say():
    Path("study.yaml").write_text(
        "experiments:\n"
        "  slow: small/slow_lora\n"
        "  plus: small/evoprompt_plus\n"
        "  longer: {config: small/l2p, model.epochs: 9}\n"
        "equal: {epochs: 4, augmentation: {grayscale: 0.5}, images: {image_size: 28}}\n"
    )
    cells = cells_of(read_study("study.yaml"), Path("out"), (), (), ())
    slow, plus, longer = (FitConfig(cell.arguments).settings for cell in cells)
    assert slow.data == plus.data == longer.data
    assert (slow.data.image_size, slow.data.position_span) == (28, 1.0)
    assert (slow.data.augmentation.flip, slow.data.augmentation.grayscale) == (0, 0.5)
    assert [run.model.init_args.epochs for run in (slow, plus, longer)] == [4, 4, 9]
    assert plus.model.init_args.first_task_epochs is None


def test_only_the_trials_get_the_stream_of_the_search():
    Path("study.yaml").write_text(
        "experiments: [small/l2p]\n"
        "search: {model.lr: [0.1, 0.01]}\n"
        "search_on: {data.num_tasks: 3, data.validation_fraction: 0.5, model.lr: 1}\n"
    )
    [cell] = cells_of(read_study("study.yaml"), Path("out"), ["--data.num_tasks=8"], (), ())
    trial = FitConfig(cell.trials()[0].arguments).settings.data
    final = FitConfig(cell.finals(cell.settings[0])[0].arguments).settings.data
    assert (trial.num_tasks, trial.validation_fraction) == (3, 0.5)
    assert FitConfig(cell.trials()[1].arguments).settings.model.init_args.lr == 0.01
    assert final.num_tasks == 8 and not final.validation_fraction


@pytest.mark.slow
def test_ablations_take_their_parents_search_and_references_are_never_bold(
    cli, write_study, started
):
    study = write_study(
        experiments={
            "slow": {"config": "tiny.yaml", "model.lr": 1e-6, "search_from": "probe"},
            "bound": ["tiny.yaml", "NME", "overlays/all_at_once"],
            "clipped": {"config": "tiny.yaml", "model.clip_norm": 0.5, "search_from": "probe"},
            "probe": {"config": "tiny.yaml", "search": {"model.lr": [1e-5, 0.05]}},
        },
        equal={"epochs": 1},
        metrics=["final_average_accuracy", "cost/test_gflops_per_image"],
        against="probe",
        ranked=True,
    )
    # The ablation alone needs its parent's trials, but not its parent's run.
    cli(*study, "--only", "clipped").ok()
    assert [launch["WANDB_JOB_TYPE"] for launch in started] == ["search", "search", "final"]
    done = cli(*study).ok()
    assert len(started) == 6 and "warning" not in done.err
    for name, rate in {"clipped-lr=0.05": 0.05, "slow": 1e-6}.items():
        settings = results(f"out/runs/{name}-seed1")["provenance"]["settings"]
        assert settings["model"]["init_args"]["lr"] == rate
    *_, slow, bound = [line for line in done.out.splitlines() if line.startswith("|")]
    assert slow.startswith("| slow |") and bound.startswith("| bound ‡ | 100.00 |")
    assert "**" not in bound and "The rows differ" not in done.out
    assert results("out/runs/slow-seed1")["cost"]["test_gflops_per_image"] > 0
    assert Path("out/plot-cost_test_gflops_per_image.pdf").exists()
    assert "**" in done.out
    Path("study.yaml").write_text(Path("study.yaml").read_text() + "\nbold: false\n")
    unmarked = cli(*study).ok().out
    assert "**" not in unmarked and "bold" not in unmarked


@pytest.mark.slow
def test_orders_are_replicates_that_average_into_one_row(cli, write_study, started):
    for name, classes in {"a": range(2), "b": range(2, 4)}.items():
        write_colours(Path("sets", name), classes, train_images=2)
    datasets = [{"name": name, "source": "folder"} for name in "ab"]
    study = write_study(
        experiments={"means": ["tiny.yaml", "NME"]},
        set={"data": {"source": "datasets", "root": "sets", "datasets": datasets, "num_tasks": 2}},
        replicates={"forwards": {}, "backwards": {"data.task_order": ["b", "a"]}},
        seeds=[1, 2],
    )
    assert "(1 of 4)" in cli(*study, "--only", "forwards", "seed1").ok().out
    done = cli(*study, "--only", "seed1").ok()
    assert len(started) == 2 and "warning" not in done.err
    assert results("out/runs/means-seed1")["tasks"] == ["a", "b"]
    assert results("out/runs/means-backwards-seed1")["tasks"] == ["b", "a"]
    with Path("out/table.csv").open() as file:
        assert [row["seeds"] for row in csv.DictReader(file)] == ["2"]
    reported = cli("report", "out").ok()
    assert "| means | 2 |" in reported.out and "warning" not in reported.err
