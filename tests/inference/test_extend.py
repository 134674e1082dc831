import shutil
import sys
from pathlib import Path

import pytest
import torch
from lightning import seed_everything

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from tests.custom import fault
from tests.forking import forked
from tests.helpers import assert_same_run, checkpoint, command, files_of, results


def extend(root, *flags, old="run", new="new"):
    folders = [f"--ckpt_path={old}", f"--data.root={root}", f"--trainer.default_root_dir={new}"]
    return "extend", *folders, *flags


def fit_four(cli, config, *flags):
    """Learn classes 0 to 3 from ./old into ./run, and write classes 4 and 5 to ./more."""
    write_colours(Path("old"), range(4))
    write_colours(Path("more"), [4, 5])
    cli("fit", "--config", config, "--data.root=old", "--data.num_tasks=2", *flags).ok()


def test_with_the_old_images_at_hand_the_results_are_those_of_one_run(cli, config):
    cli("fit", "--config", config, "--trainer.default_root_dir=whole").ok()
    fit_four(cli, config)
    before = files_of("run")
    done = forked(*extend("more")).ok()
    assert files_of("run") == before
    assert "task-3: 17 training, 10 test; 2 new: class04 (8), class05 (9)" in done.err
    for key in ("accuracy_matrix", "forgetting", "tasks", "diagnostics_per_task"):
        assert results("new")[key] == results("whole")[key]
    assert results("new")["provenance"]["parent"]["path"] == str(Path("run").absolute())
    assert not Path("new/wandb").exists()
    assert cli("test", "--ckpt_path=new").ok().out == cli("test", "--ckpt_path=whole").ok().out

    assert "finished already" in cli(*extend("more")).ok().err
    cli("fit", "--config=new/config.yaml", "--trainer.default_root_dir=again").ok()
    assert_same_run("new", "again")


def test_each_earlier_run_is_measured_only_while_its_images_are_unchanged(cli, config):
    fit_four(cli, config, "--model=NME")
    cli(*extend(write_colours(Path("four"), [4]))).ok()
    Path("old/test/class00/0.png").unlink()
    last = write_colours(Path("five"), [5])
    done = cli(*extend(last, "--data.task_name=june", old="new", new="newer")).ok()
    assert "Accuracy on task-1, task-2 is not measured: The images in" in done.err
    found = results("newer")
    assert found["tasks"] == ["task-1", "task-2", "task-3", "june"]
    assert [x is not None for x in found["accuracy_matrix"][-1]] == [False, False, True, True]
    assert found["final_average_accuracy"] is found["forgetting"] is None


@pytest.mark.slow
def test_a_stopped_extension_resumes_even_without_the_old_run(cli, config):
    fit_four(cli, config)
    cli(*extend("more", new="unbroken")).ok()
    assert cli(*extend("more", fault(4, "SIGTERM"))).status == 143
    cli(*extend("more", old="run/task-001.ckpt")).refused("did not start from")
    shutil.rmtree("run")
    cli("fit", "--config=new/config.yaml", "--trainer.callbacks=[]").ok()
    assert_same_run("new", "unbroken")


@pytest.mark.slow
def test_two_ranks_extend(cli, config):
    fit_four(cli, config, "--model=NME")
    cli(*extend("more", new="one")).ok()
    command(*extend("more", "--trainer.devices=2")).ok()
    assert results("new")["provenance"]["world_size"] == 2
    assert results("new")["accuracy_matrix"] == results("one")["accuracy_matrix"]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [[2, 3], [3, 4]], ids=["known", "mixed"])
@pytest.mark.parametrize("method", ["NME", "EvoPrompt", "HiDePrompt"])
def test_known_classes_may_return_where_the_method_allows(cli, config, method, classes):
    quick = ["--model.callbacks.tii=null", "--model.callbacks.tap.epochs=1"]
    fit_four(cli, config, f"--model={method}", *(quick if method == "HiDePrompt" else []))
    done = cli(*extend(write_colours(Path("dusk"), classes, brightness=0.6)))
    if method == "HiDePrompt":
        done.refused("Classes recur", "HiDePrompt")
        assert not Path("new/last.ckpt").exists()
        return
    assert "known: class0" in done.ok().err
    stored = checkpoint("new")
    assert stored["class_names"] == [f"class0{x}" for x in range(max(classes) + 1)]
    assert list(stored["tasks"][-1]["classes"]) == classes
    assert results("new")["accuracy_matrix"][-1][-1] >= 50


def test_a_known_class_is_recognised_however_its_accents_are_composed(cli, config):
    for root, name in (("a", "cafe\u0301"), ("b", "caf\u00e9")):
        write_colours(Path(root), [0])
        for split in ("train", "test"):
            Path(root, split, "class00").rename(Path(root, split, name))
    cli("fit", "--config", config, "--model=NME", "--data.root=a", "--data.num_tasks=1").ok()
    cli(*extend("b")).ok()
    assert checkpoint("new")["class_names"] == ["cafe\u0301"]


def test_a_new_task_may_reuse_class_names_if_tasks_are_told(cli, config):
    fit_four(cli, config, "--model=NME", "--data.scenario=task")
    again = write_colours(Path("again"), [0, 4])
    cli(*extend(again, "--data.task_name=task-2")).refused("'task-2' already")
    cli(*extend(again, "--data.task_name=dusk")).ok()
    assert checkpoint("new")["class_names"][4:] == ["dusk/class00", "dusk/class04"]
    assert cl.Predictor("new", "dusk").classify(again / "test/class00/0.png").label == "class00"


@pytest.mark.slow
def test_joint_training_needs_the_old_images(cli, config):
    cli("fit", "--config", config, "--model=JointTraining", "--trainer.default_root_dir=whole").ok()
    fit_four(cli, config, "--model=JointTraining")
    cli(*extend("more")).ok()
    assert results("new")["accuracy_matrix"] == results("whole")["accuracy_matrix"]
    shutil.rmtree("old")
    cli(*extend("more", new="late")).refused("JointTraining", "without those of task-1, task-2")


def test_only_how_it_trains_may_change(cli, config):
    fit_four(cli, config, "--model=VPT", "--model.prompt_length=2")
    for flag, words in {
        "--model.prompt_length=3": ["does not hold", "model.prompt_length: 2 → 3"],
        "--model.blocks=[1,2,3,4,5]": ["does not hold", "model.blocks"],
        "--model=NME": ["cannot change", "model.class_path"],
        "--data.image_size=32": ["cannot change", "data.image_size: 16 → 32"],
        "--data.scenario=task": ["cannot change", "data.scenario"],
        "--model.epoch=1": ["Did you mean 'epochs'"],
    }.items():
        cli(*extend("more", flag)).refused(*words)
    cli(*extend("more", "--model.epochs=1", "--data.batch_size=4")).ok()
    assert checkpoint("new")["run_state"]["global_step"] == 5


def test_mistakes_leave_the_old_run_alone(cli, run):
    before, more = files_of(run), write_colours(Path("more"), [4])
    cli(*extend(more, new="run")).refused("holds the run to extend")
    cli(*extend(more, old="run/task-001.ckpt", new="./run/")).refused("holds the run to extend")
    cli(*extend("nowhere")).refused("nowhere, which is not a folder")
    cli(*extend(more)[:3]).refused("--trainer.default_root_dir")
    cli("extend", "--ckpt_path=run", "--trainer.default_root_dir=new").refused("--data.root")
    assert files_of(run) == before


def test_test_accuracies_stay_out_of_a_validation_run(cli, run):
    cli(*extend(write_colours(Path("more"), [4]), "--data.validation_fraction=0.3")).ok()
    assert sum(x is not None for row in results("new")["accuracy_matrix"] for x in row) == 1


PLANTED = {"class_path": "planted.Anything"}


@pytest.mark.parametrize(
    ("keys", "value", "status"),
    [
        (["model", "class_path"], "planted.Anything", 2),
        (["model", "init_args", "callbacks"], {"x": PLANTED}, 2),
        (["model", "init_args", "callbacks"], {"x": "planted.Anything"}, 2),
        (["data", "augmentation"], PLANTED, 2),
        (["data", "source"], PLANTED, 0),
        (["trainer", "callbacks"], [PLANTED], 0),
        (["trainer", "precision"], PLANTED, 2),
    ],
)
def test_a_checkpoint_cannot_make_us_import_a_module(cli, run, monkeypatch, keys, value, status):
    Path("planted.py").write_text("import os; os.mkdir('sprung')")
    monkeypatch.syspath_prepend(".")
    place = (stored := checkpoint())["config"]
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    torch.save(stored, run / "last.ckpt")
    assert cli(*extend(write_colours(Path("more"), [4]))).status == status
    assert "planted" not in sys.modules
    assert not Path("sprung").exists()


def test_a_checkpoint_from_before_extensions_existed(cli, run):
    stored = checkpoint() | {"format_version": 1}
    for key in ("parent", "earlier_streams"):
        del stored["run_state"][key]
    for key in ("extension", "task_name", "interpolation", "datasets", "drop_last"):
        del stored["config"]["data"][key]
    torch.save(stored, run / "last.ckpt")
    more = write_colours(Path("more"), [4])
    cli(*extend(more)).ok()
    assert results("new")["final_average_accuracy"] is not None
    assert ",class04," in cli("predict", "--ckpt_path=new", more / "test").ok().out
    cli("predict", "--ckpt_path=run", more / "test").ok()


def test_python_extends_as_the_command_does(cli, run, vit):
    more = write_colours(Path("more"), [4, 5])
    cli(*extend(more)).ok()
    seed_everything(1)
    data = cl.TaskStreamDataModule(root=more, extension=True, image_size=16, batch_size=8)
    trainer = cl.StreamTrainer(default_root_dir="python", logger=False)
    trainer.fit(cl.NME(str(vit)), data, start_from=run)
    assert_same_run("new", "python")


def test_an_extension_inherits_the_shortcuts(cli, config):
    shortcuts = {"query_once": True, "keep_patches": 0.5}
    cli("fit", "--config", config, *(f"--trainer.{x}={y}" for x, y in shortcuts.items())).ok()
    new = write_colours(Path("new"), [6, 7])
    cli("extend", "--ckpt_path=run", f"--data.root={new}", "--trainer.default_root_dir=next").ok()
    assert results("next")["provenance"]["shortcuts"] == shortcuts
