"""Runs that d48540c stored open, predict the same, resume and extend. `record.py` made them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from cl_lightning.backbone.low_precision import low_precisions
from tests.formats import inputs
from tests.helpers import checkpoint, files_of, mostly_slow, results

RELEASE = Path(__file__).with_name("d48540c")
VIT = f"--model.backbone={inputs.VIT}"
PREDICTIONS = json.loads((RELEASE / "predictions.json").read_text())
#: The folder that each run has read, if it is not "images".
ROOTS = {"photos": "photos", "copies": "copies", "extended": "more"}
EVERYDAY = ("SlowLoRA", "photos", "copies", "extended", "edited", "discriminant", "alignment")


@pytest.fixture(autouse=True)
def images(isolated):
    inputs.write_inputs()


def copy(kind, name, target="run"):
    if name == "int8" and "int8" not in low_precisions(torch.device("cpu")):
        pytest.skip("This processor has no int8 instructions.")
    return shutil.copytree(RELEASE / kind / name, target)


def assert_predicts(run, name, tolerance=1e-4):
    # Processors round activations to int8 in different ways.
    tolerance = 0.02 if name == "int8" else tolerance
    found = inputs.predictions(run, "images")
    assert found == [pytest.approx(shares, abs=tolerance) for shares in PREDICTIONS[name]]


def fit(cli, name, folder="run"):
    places = [VIT, f"--data.root={ROOTS.get(name, 'images')}"]
    return cli("fit", "--config=run/config.yaml", *places, f"--trainer.default_root_dir={folder}")


@pytest.mark.parametrize("name", mostly_slow(PREDICTIONS, *EVERYDAY))
def test_a_finished_run_predicts_the_same_and_is_extended(cli, name):
    before = files_of(copy("finished", name))
    assert_predicts("run", name)
    new = f"--data.root={inputs.write_images('new', [6])}"
    cli("extend", "--ckpt_path=run", VIT, new, "--trainer.default_root_dir=next").ok()
    assert checkpoint("next")["class_names"] == [*checkpoint()["class_names"], "class6"]
    assert results("next")["accuracy_matrix"][-1][-1] is not None
    assert files_of("run") == before


@pytest.mark.parametrize("name", mostly_slow(sorted(PREDICTIONS.keys() - {"edited"}), *EVERYDAY))
def test_a_finished_run_is_recognised_by_its_own_config(cli, name):
    before = files_of(copy("finished", name))
    done = fit(cli, name).ok()
    assert "finished already" in done.err
    assert f"{results()['accuracy_matrix'][-1][-1]:.2f}" in done.out
    assert files_of("run") == before


@pytest.mark.parametrize(
    "name", mostly_slow(sorted(PREDICTIONS.keys() - {"edited", "extended", "copies"}), "SlowLoRA")
)
def test_the_same_seed_gives_the_same_numbers(cli, name):
    copy("finished", name)
    fit(cli, name, "again").ok()
    assert_predicts("again", name, 1e-3)


@pytest.mark.parametrize("name", ["SlowLoRA", "FeCAM", "extended"])
def test_a_stopped_run_is_no_model_until_it_is_resumed(cli, name):
    copy("stopped", name)
    cli("predict", "--ckpt_path=run", VIT, "images").refused("is not finished", "1 of 2 tasks")
    assert "Resuming" in fit(cli, name).ok().err
    assert_predicts("run", name, 1e-3)


def test_readouts_score_as_they_did(cli):
    copy("finished", "readouts")
    lines = cli("test", "--ckpt_path=run", VIT, "--data.root=images").ok().out.splitlines()
    heads = [results(), *results()["readouts"].values()]
    [final] = [line.split()[1:] for line in lines if line.startswith("final_average_accuracy")]
    assert final == [f"{head['final_average_accuracy']:.2f}" for head in heads]


def test_all_runs_and_a_study_are_reported(cli):
    table = cli("report", RELEASE / "finished", RELEASE / "stopped", RELEASE / "study").ok().out
    assert table.count("unfinished") == 3
    for run in (RELEASE / "study/runs").iterdir():
        stored = results(run)
        assert f"{stored['experiment']} | 1 | {stored['final_average_accuracy']:.2f}" in table
