"""Opening a run executes nothing that was not allowed, and tells nobody about it."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from tests.forking import forked
from tests.formats import inputs
from tests.helpers import checkpoint, command

TRAP = "import os; os.mkdir('sprung')\nraise ImportError\n"
RED = "\x1b[31m"


def test_edit_imports_no_package_of_the_runs_source(cli, fit, monkeypatch):
    fit().ok()
    stored = checkpoint()
    stored["config"]["data"]["source"] = {"class_path": "lab.src.Mine", "init_args": {}}
    stored["run_state"]["code"] = {"lab.src": "0"}
    torch.save(stored, "run/last.ckpt")
    Path("lab").mkdir()
    Path("lab/__init__.py").write_text(TRAP)
    monkeypatch.syspath_prepend(".")
    cli("edit", "--ckpt_path=run", "--remove=class00", "--out=edited").ok()
    assert not Path("sprung").exists()


@pytest.mark.slow
@pytest.mark.parametrize("words", [["test", "--ckpt_path=."], ["fit", "--config=config.yaml"]])
def test_a_file_in_the_working_folder_is_not_imported_unasked(fit, words):
    fit().ok()
    Path("run/mpi4py.py").write_text(TRAP)
    command(*words, cwd="run").ok()
    assert not Path("run/sprung").exists()


def test_a_stored_name_does_not_open_the_working_folder(fit, extend):
    fit("--experiment=planted.Name").ok()
    Path("planted.py").write_text(TRAP)
    before = list(sys.path)
    extend("run").ok()
    assert sys.path == before


@pytest.mark.parametrize(
    "flag",
    ["--model=own.parts.Mine", "--config=own.yaml", "--trainer.callbacks=[own.parts.Watch]"],
)
def test_a_module_that_the_user_names_is_found_in_the_working_folder(config, flag):
    Path("own").mkdir()
    Path("own/parts.py").write_text(
        "import cl_lightning as cl, lightning, sibling\n"
        "class Mine(cl.NME): pass\n"
        "class Watch(lightning.Callback): pass\n"
    )
    Path("sibling.py").touch()
    Path("own.yaml").write_text("model: {class_path: own.parts.Mine}")
    forked("fit", "--config", config, "--model=NME", flag).ok()
    forked("test", "--ckpt_path=run", "--import=own.parts").ok()


def assert_without_wandb(run):
    assert yaml.safe_load(Path(run, "config.yaml").read_text())["trainer"]["logger"] is False
    assert not Path(run, "wandb").exists()


def test_a_checkpoint_alone_keeps_wandb_off(cli, fit, extend):
    fit().ok()
    shutil.copy("run/last.ckpt", "model.ckpt")
    extend("model.ckpt").ok()
    assert_without_wandb("next")
    cli("edit", "--ckpt_path=model.ckpt", "--remove=class00", "--out=edited").ok()
    extend("edited", "--overwrite").ok()
    assert_without_wandb("next")


def test_an_old_checkpoint_alone_keeps_wandb_off(extend):
    shutil.copy(inputs.VIT.parents[1] / "d48540c/finished/photos/last.ckpt", "model.ckpt")
    extend("model.ckpt", f"--model.backbone={inputs.VIT}").ok()
    assert_without_wandb("next")


def test_a_run_from_python_keeps_wandb_off(extend, vit, colours):
    data = cl.TaskStreamDataModule(root=colours, num_tasks=1, image_size=16)
    cl.StreamTrainer(default_root_dir="run", logger=False).fit(cl.NME(str(vit)), data)
    assert_without_wandb("run")
    extend("run").ok()
    assert_without_wandb("next")


@pytest.mark.slow
def test_wandb_stays_on_in_an_extension_and_through_an_overwrite(config):
    forked("fit", "--config", config, "--model=NME", "--trainer.logger=true").ok()
    more = write_colours(Path("more"), [6])
    extend = ["extend", "--ckpt_path=run", f"--data.root={more}", "--trainer.default_root_dir=next"]
    forked(*extend).ok()
    forked(*extend, "--overwrite").ok()
    assert len(list(Path("next/wandb").glob("offline-run-*"))) == 2


def test_no_escape_character_reaches_the_terminal(cli, fit, monkeypatch):
    images = write_colours(Path("images"), range(2))
    for split in ("train", "test"):
        (images / split / "class00").rename(images / split / f"{RED}cat")
    fit("--data.root=images", "--data.num_tasks=1").ok()
    Path(f"{RED}broken.png").write_text("no image")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    outcomes = [
        cli("edit", "--ckpt_path=run", "--remove=dog", "--out=edited"),
        cli("predict", "--ckpt_path=run", f"{RED}broken.png"),
        cli("predict", "--ckpt_path=run", "images/test"),
    ]
    for outcome in outcomes:
        assert "\\x1b[31m" in outcome.out + outcome.err
        assert "\x1b" not in outcome.out + outcome.err
