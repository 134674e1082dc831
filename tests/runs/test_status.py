"""A study asks what `fit` would find in a folder, without starting it."""

import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch import seed_everything

import cl_lightning as cl
from cl_lightning.contract.tiny import write_tiny_vit
from cl_lightning.trainer.inference_trainer import InferenceTrainer
from tests.helpers import checkpoint
from tests.runs.faults import interrupted


@pytest.fixture
def images(colours):
    return shutil.copytree(colours, Path("images").absolute())


@pytest.fixture
def fit(fit, images):
    return lambda *flags: fit(f"--data.root={images}", *flags)


@pytest.fixture
def status(vit, images):
    def ask(method=cl.NME, backbone=vit, num_tasks=3, **options):
        seed_everything(1, verbose=False)
        augmentation = cl.Augmentation(min_crop_area=0.5, flip=0.5)
        data = cl.TaskStreamDataModule(
            root=images, num_tasks=num_tasks, image_size=16, batch_size=8, augmentation=augmentation
        )
        trainer = InferenceTrainer(
            default_root_dir="run", accelerator="cpu", logger=False, **options
        )
        return trainer.status(method(str(backbone), epochs=2), data)

    return ask


def swap(first, second):
    first_bytes = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(first_bytes)


def test_a_run_is_missing_then_unfinished_then_finished(fit, status):
    assert status().kind == "missing"
    with interrupted(task=2):
        fit()
    assert status().kind == "unfinished"
    assert status(num_tasks=2).kind == "stale"
    fit().ok()
    assert status().kind == "finished"


@pytest.mark.parametrize("alone", [False, True])
def test_other_settings_weights_and_images_make_it_stale(fit, status, images, alone):
    fit().ok()
    for file in Path("run").iterdir():
        if alone and file.name != "results.json":
            file.unlink()
    assert status().kind == "finished"
    assert "cl_lightning.NME → cl_lightning.FeCAM" in status(cl.FeCAM).changes[0]
    assert "other weights" in status(backbone=write_tiny_vit(Path("vit"), seed=1)).changes[0]
    swap(images / "train/class00/0.png", images / "train/class01/0.png")
    assert "other images" in status().changes[0]
    shutil.rmtree(images)
    assert status().kind == "finished"


def test_a_stopped_replacement_is_unfinished_and_the_old_run_stands(fit, status):
    fit().ok()
    with interrupted(task=2):
        fit("--data.num_tasks=2", "--overwrite")
    assert status(num_tasks=2).kind == "unfinished"
    assert status().kind == "finished"


def test_a_damaged_checkpoint_is_an_error_and_not_stale(fit, status):
    fit().ok()
    Path("run/last.ckpt").write_bytes(b"")
    with pytest.raises(cl.UserError, match=r"damaged.*task-003\.ckpt"):
        status()


@pytest.mark.filterwarnings("ignore:You passed")
def test_a_run_from_a_gpu_is_current_on_a_machine_without_one(fit, status):
    fit().ok()
    stored = checkpoint()
    stored["config"]["trainer"] |= {
        "precision": "16-mixed",
        "tf32": True,
        "frozen_precision": "bf16",
    }
    stored["config"]["data"]["augment_on_device"] = True
    torch.save(stored, "run/last.ckpt")
    assert status(frozen_precision="auto").kind == "finished"
    assert status(frozen_precision="auto", precision="16-mixed").kind == "finished"
    assert status(frozen_precision="auto", precision="32-true").kind == "stale"
