"""Workers start once for a stage or a pass, and are gone after it."""

import multiprocessing

import pytest
import torch
from torch.utils.data import dataloader

import cl_lightning as cl
from cl_lightning.data import loading
from cl_lightning.data.loading import RankInfo
from cl_lightning.data.streams.building import build_stream
from tests.helpers import assert_same_run

CUDA, CPU = torch.device("cuda"), torch.device("cpu")


@pytest.fixture
def starts(monkeypatch):
    starts, start = [], dataloader._MultiProcessingDataLoaderIter.__init__
    monkeypatch.setattr(
        dataloader._MultiProcessingDataLoaderIter,
        "__init__",
        lambda *arguments: starts.append(1) or start(*arguments),
    )
    return starts


def test_the_passes_after_a_stage_share_their_workers(cli, config, starts):
    fit = ["fit", "--config", config, "--model.epochs=1", "--config=overlays/readouts"]
    cli(*fit, "--data.num_workers=1", "--data.num_tasks=2").ok()
    # Before the stage, the stage, after it, and the evaluation.
    assert len(starts) <= 2 * 4
    cli(*fit, "--data.num_tasks=2", "--trainer.default_root_dir=without").ok()
    assert_same_run("run", "without")


def test_workers_start_once_for_a_stage_and_once_for_all_evaluation_sets(cli, config, starts):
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
    assert data.pipeline.resolve_augmentation(device, began_with).uses_device_transform == expected


@pytest.mark.parametrize("on_device", [False, True])
def test_every_tensor_for_a_gpu_is_pinned_and_the_batch_stays_whole(
    colours, monkeypatch, on_device
):
    data = cl.TaskStreamDataModule(
        root=colours, num_tasks=1, image_size=16, augment_on_device=on_device
    )
    [split] = build_stream(data.settings, 0, decode=False).splits()
    [expected], pinned = data.pipeline.loader(split.train, RankInfo(), lambda: 1), []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(x.dtype) or x)
    monkeypatch.setattr(loading, "move_data_to_device", lambda batch, _: batch)
    [batch] = data.pipeline.loader(split.train, RankInfo(), lambda: 1, CUDA)
    assert torch.equal(batch.inputs, expected.inputs)
    assert (pinned[0], len(pinned)) == (torch.uint8, 9 if on_device else 4)
