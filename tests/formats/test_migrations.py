"""What an old run lacks gets the value of its time, whatever the defaults are today."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import cl_lightning as cl
from cl_lightning.config import fit_config
from cl_lightning.core.configured import defaults_of
from cl_lightning.runs.checkpoint import read_checkpoint
from cl_lightning.runs.config import describe_defaults, flatten
from cl_lightning.runs.plan import RunState
from cl_lightning.runs.results import read_results
from tests.formats import inputs
from tests.helpers import checkpoint, command, results

STORED = Path(__file__).parent
VIT = f"--model.backbone={inputs.VIT}"


def described_classes(value):
    if isinstance(value, dict):
        if "init_args" in value and value["class_path"].startswith("cl_lightning."):
            yield value
        for key, item in value.items():
            if key != "recipe":
                yield from described_classes(item)


def test_every_stored_run_gets_every_setting():
    """If this fails, give the new setting's old value to a table in `runs/migrations.py`."""
    data_keys = flatten(describe_defaults(cl.TaskStreamDataModule)).keys()
    files = sorted(STORED.rglob("last.ckpt"))
    assert len(files) > 50
    for file in files:
        stored = read_checkpoint(file)
        assert stored["run_state"].keys() == RunState.__dataclass_fields__.keys(), file
        assert flatten(stored["config"]["data"]).keys() == data_keys, file
        for entry in described_classes(stored["config"]):
            cls = getattr(cl, entry["class_path"].partition(".")[2])
            assert entry["init_args"].keys() >= defaults_of(cls).keys(), file


def test_every_stored_results_file_gets_every_key(cli, config):
    cli("fit", "--config", config, "--model=NME").ok()
    for file in STORED.rglob("results.json"):
        stored = read_results(file)
        assert stored.keys() >= results().keys(), file
        assert stored["provenance"].keys() >= results()["provenance"].keys() - {"world_size"}, file


def test_a_changed_default_does_not_change_an_old_run(cli, monkeypatch):
    shutil.copytree(STORED / "78421ef/finished/SLCA", "run")
    inputs.write_tasks("images", "class", range(2))
    constructor = cl.TaskStreamDataModule.__init__.__wrapped__
    monkeypatch.setitem(constructor.__kwdefaults__, "framing", "pad")
    # The cached parser holds the defaults, so this test builds its own.
    monkeypatch.setattr(fit_config, "fit_parser", fit_config.fit_parser.__wrapped__)
    assert cl.TaskStreamDataModule(root="images").init_args["framing"] == "pad"
    fit = ["fit", "--config=run/config.yaml", VIT, "--data.root=images"]
    assert "finished already" in cli(*fit).ok().err
    cli(*fit, "--data.framing=pad").refused("data.framing: crop → pad")


def test_an_old_config_keeps_how_it_was_executed(cli):
    printed = cli("fit", "--config", STORED / "format-1/meat/config.yaml", "--print_config").ok()
    config = yaml.safe_load(printed.out)
    assert config["data"]["augment_on_device"] is False
    assert (config["trainer"]["compile"], config["trainer"]["sync_every_n_steps"]) == (False, 1)


def test_an_old_run_keeps_whole_photos_and_all_checkpoints():
    stored = read_checkpoint(STORED / "78421ef/finished/NME/last.ckpt")
    assert stored["run_state"]["keep_checkpoints"] == "all"
    method = cl.load_method(STORED / "78421ef/finished/NME", backbone=str(inputs.VIT))
    assert method.reduced_decoding is False


def test_pooled_figures_are_worked_out_for_a_file_without_them():
    shutil.copytree(STORED / "d48540c/finished/recipe", "run")
    stored = results()
    names = ("pooled_curve", "last_accuracy", "average_incremental_accuracy")
    figures = {name: stored.pop(name) for name in names}
    Path("run/results.json").write_text(json.dumps(stored))
    upgraded = read_results(Path("run/results.json"))
    for name, value in figures.items():
        assert upgraded[name] == pytest.approx(value)


def test_a_subclass_opens_the_tensors_of_its_base():
    shutil.copytree(STORED / "d48540c/finished/FeCAM", "run")
    stored = checkpoint()
    stored["config"]["model"]["class_path"] = f"{__name__}.MyFeCAM"
    torch.save(stored, "run/last.ckpt")
    method = cl.load_method("run", backbone=str(inputs.VIT), allow_imports=[__name__])
    assert torch.equal(method.classifier.means, stored["state_dict"]["means"])


class MyFeCAM(cl.FeCAM):
    pass


@pytest.mark.parametrize("evidence", ["num_tasks", "results.json"])
def test_an_old_run_that_stopped_between_two_tasks_is_unfinished(cli, evidence):
    shutil.copytree(STORED / "format-1/evoprompt", "run")
    stored = checkpoint(name="task-002.ckpt")
    if evidence == "num_tasks":
        Path("run/results.json").unlink()
    else:
        stored["config"]["data"]["num_tasks"] = None
    torch.save(stored, "run/last.ckpt")
    cli("predict", "--ckpt_path=run", VIT, "photo.png").refused("2 of 3 tasks", "task-002.ckpt")


def test_files_of_a_later_format_are_refused(cli, config):
    cli("fit", "--config", config, "--model=NME").ok()
    written = Path("run/config.yaml")
    written.write_text(written.read_text().replace("format_version: 2", "format_version: 3"))
    cli("fit", "--config", written).refused("config.yaml has format 3", "Upgrade")
    Path("run/results.json").write_text(json.dumps(results() | {"format_version": 3}))
    cli("report", "run").refused("results.json has format 3", "Upgrade")


def test_reading_a_config_needs_no_torch():
    program = "import sys, cl_lightning.config.files; sys.exit('torch' in sys.modules)"
    command("-c", program, program=[sys.executable]).ok()
