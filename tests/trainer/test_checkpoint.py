import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from cl_lightning import load_method
from cl_lightning.cli.main import main
from cl_lightning.contract.tiny import write_tiny_vit
from tests.custom import fault
from tests.helpers import assert_same_run, checkpoint, files_of, results, write_config


@pytest.fixture(scope="module")
def finished(tmp_path_factory, vit, colours):
    folder = tmp_path_factory.mktemp("finished")
    config = write_config(folder / "tiny.yaml", vit, colours)
    assert main(["fit", f"--config={config}", f"--trainer.default_root_dir={folder}/run"]) == 0
    return folder / "run"


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished, "run"))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def edit(change):
    def damage(path):
        change(content := checkpoint())
        torch.save(content, path)

    return damage


def flip_bits(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("hello"), "not a PyTorch file"),
        (flip_bits, "wrong checksum"),
        (lambda path: torch.save([1], path), "not a cl-lightning checkpoint"),
        (edit(lambda x: x.update(format_version=3)), "has format 3"),
        (edit(lambda x: x.pop("tasks")), "lacks tasks"),
        (edit(lambda x: x.update(extra=Trap())), "holds pickled objects"),
        (edit(lambda x: x["backbone"].update(sha256="0" * 64)), "other weights"),
        (edit(lambda x: x["state_dict"].pop("memory.keys")), "memory.keys"),
    ],
)
def test_bad_checkpoints_are_refused_and_left_alone(cli, config, run, damage, message):
    damage(run / "last.ckpt")
    before = files_of(run)
    cli("fit", "--config", config).refused(message)
    cli("test", "--ckpt_path", run).refused(message)
    assert files_of(run) == before
    assert not Path("sprung").exists()


def test_a_task_checkpoint_can_stand_in_for_a_damaged_one(cli, config, run, finished):
    (run / "last.ckpt").write_bytes(b"")
    (run / "task-003.ckpt").unlink()
    cli("fit", "--config", config).refused("To go on from task-002.ckpt, copy it to last.ckpt")
    shutil.copy(run / "task-002.ckpt", run / "last.ckpt")
    cli("fit", "--config", config).ok()
    assert_same_run(run, finished)


@pytest.mark.parametrize("where", ["method", "callback"])
@pytest.mark.parametrize("path", ["planted.Anything", "os.system", "cl_lightning.cli.main.os"])
def test_a_checkpoint_cannot_make_us_import_a_module(cli, run, monkeypatch, where, path):
    Path("planted.py").write_text("import os; os.mkdir('sprung')")
    monkeypatch.syspath_prepend(".")
    stored = checkpoint()
    model = stored["config"]["model"]
    (model if where == "method" else model["init_args"]["callbacks"]["cci"])["class_path"] = path
    torch.save(stored, run / "last.ckpt")
    cli("test", "--ckpt_path", run).refused(path, "--import")
    assert "planted" not in sys.modules
    assert not Path("sprung").exists()


def test_import_allows_a_module_of_ones_own(cli, config):
    cli("fit", "--config", config, "--model=tests.custom.TwoStage").ok()
    cli("test", "--ckpt_path", "run").refused("--import tests.custom")
    tested = cli("test", "--ckpt_path", "run", "--import", "tests.custom").ok()
    assert f"{results()['final_average_accuracy']:.2f}" in tested.out


@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_test_command_repeats_a_row_of_the_matrix(cli, run, number):
    path = run / f"task-00{number}.ckpt"
    lines = cli("test", "--ckpt_path", path, "--data.batch_size=1").ok().out.splitlines()
    row = results()["accuracy_matrix"][number - 1][:number]
    assert [line.split()[-1] for line in lines[1 : number + 1]] == [f"{x:.2f}" for x in row]


def test_data_and_weights_may_move_but_not_change(cli, run, vit, colours):
    test = ["test", "--ckpt_path", run]
    moved = ["--data.root", shutil.copytree(colours, "images")]
    assert cli(*test, *moved, "--model.backbone", shutil.copytree(vit, "vit")).ok() == cli(*test)
    cli(*test, "--model.backbone", write_tiny_vit(Path("other"), seed=1)).refused("other weights")
    for split in ("train", "test"):
        Path("images", split, "class00").rename(f"images/{split}/zebra")
    cli(*test, *moved).refused("not those that the model has learned")
    cli("test", "--ckpt_path", "nowhere").refused("nowhere", "No such file")


def test_a_run_that_stopped_inside_a_task_is_not_taken_for_a_model(cli, config):
    assert cli("fit", "--config", config, fault(10, "SIGTERM")).status == 143
    cli("test", "--ckpt_path", "run").refused("is not finished", "task-001.ckpt")
    model = load_method("run/task-001.ckpt")
    assert model.class_names == ["class00", "class01"]
    assert not model.training
