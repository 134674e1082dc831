"""Workers start once for a stage or a pass, and are gone after it."""

import multiprocessing

import pytest
import torch
from torch.utils.data import dataloader

import cl_lightning as cl
from tests.helpers import assert_same_run

CUDA, CPU = torch.device("cuda"), torch.device("cpu")


def test_workers_start_once_for_a_stage_and_once_for_all_evaluation_sets(cli, config, monkeypatch):
    starts, start = [], dataloader._MultiProcessingDataLoaderIter.__init__
    monkeypatch.setattr(
        dataloader._MultiProcessingDataLoaderIter,
        "__init__",
        lambda *arguments: starts.append(1) or start(*arguments),
    )
    fit = ["fit", "--config", config, "--model=VPT", "--model.epochs=3", "--data.num_tasks=3"]
    fit += ["--trainer.novelty=false", "--data.augmentation.flip=0.5"]
    before = set(multiprocessing.active_children())
    cli(*fit, "--data.num_workers=1").ok()
    assert len(starts) == 3 * 2
    assert set(multiprocessing.active_children()) <= before
    cli(*fit, "--trainer.default_root_dir=without").ok()
    assert_same_run("run", "without")


@pytest.mark.parametrize(
    ("wish", "changes", "device", "began_with", "expected"),
    [
        (None, {"flip": 0.5}, CUDA, {}, True),
        (None, {"flip": 0.5}, CPU, {}, False),
        (None, {}, CUDA, {}, False),
        (None, {"erasing": 0.5}, CUDA, {}, False),
        (None, {"flip": 0.5}, CUDA, {"augment_on_device": False}, False),
        (None, {"flip": 0.5}, CPU, {"augment_on_device": True}, True),
        (False, {"flip": 0.5}, CUDA, {}, False),
    ],
)
def test_a_gpu_augments_unless_told_otherwise(colours, wish, changes, device, began_with, expected):
    data = cl.TaskStreamDataModule(
        root=colours, augmentation=cl.Augmentation(**changes), augment_on_device=wish
    )
    data.settle_augmentation(device, began_with)
    assert data.augment_on_device == expected
