"""Instruments that the contract attaches to a run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor

from cl_lightning.contract.second_device import DEVICE, SecondDevice, is_on_device, tensors_in
from cl_lightning.core.task import Task
from cl_lightning.data.loading import GlobalBatch, ShardedImages
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.trainer.launch.ranks import Ranks
from cl_lightning.trainer.recorder import Recorder


@contextmanager
def recorded_reads(method: Method) -> Iterator[list[tuple[int, str]]]:
    """Record (the method's present task, the image's key) for each image that counts."""
    reads: list[tuple[int, str]] = []
    original = ShardedImages.__getitem__

    def recording(self: ShardedImages, batch: GlobalBatch) -> Any:
        for position, weight in zip(*self.rank_info.shard(len(batch.indices)), strict=True):
            if weight:
                sample, _ = self.images[batch.indices[position]]
                reads.append((len(method.tasks) - 1, sample.key))
        return original(self, batch)

    with mock.patch.object(ShardedImages, "__getitem__", recording):
        yield reads


@contextmanager
def recorded_traces(method: Method) -> Iterator[list[tuple[Tensor, Task | None, Tensor]]]:
    """Record each evaluated batch, with the task that the method was told and its logits."""
    traced, original = [], method.trace

    def recording(images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        found = original(images, task)
        traced.append((images.cpu(), task, found["logits"].float().cpu()))
        return found

    with mock.patch.object(method, "trace", recording):
        yield traced


@contextmanager
def copied_checkpoints(scratch: Path) -> Iterator[list[Path]]:
    """Copy the run folder into `scratch` whenever a checkpoint has been written."""
    copies: list[Path] = []
    save = Recorder.save

    def save_and_copy(recorder: Recorder, checkpoint: Checkpoint, *names: str) -> None:
        _assert_on_the_cpu(checkpoint, "A checkpoint holds a tensor of the device.")
        save(recorder, checkpoint, *names)
        copies.append(Path(shutil.copytree(recorder.folder.path, scratch / f"copy{len(copies)}")))

    with mock.patch.object(Recorder, "save", save_and_copy):
        yield copies


@contextmanager
def on_a_second_device() -> Iterator[dict[str, Any]]:
    """Simulate a second device, and yield the arguments that put a trainer on it."""
    gather = Ranks.gather

    def checked_gather(ranks: Ranks, value: Any) -> Any:
        _assert_on_the_cpu(value, "A tensor of the device is sent to other ranks. Call .cpu().")
        return gather(ranks, value)

    with (
        SecondDevice(),
        mock.patch.object(Ranks, "gather", checked_gather),
        # The simulation does not reach into other threads.
        mock.patch.object(torch, "get_num_threads", return_value=1),
    ):
        yield {"accelerator": "cpu", "strategy": SingleDeviceStrategy(DEVICE)}


def _assert_on_the_cpu(value: Any, message: str) -> None:
    assert not any(map(is_on_device, tensors_in(value))), message


class OptimizerOptions(Callback):
    """Overrides those of `options` that a stage's optimiser has."""

    def __init__(self, **options: float) -> None:
        self.options = options

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        for group in trainer.optimizers[0].param_groups:
            group.update({name: value for name, value in self.options.items() if name in group})


class ParameterWatch(Callback):
    """Notes, for each stage, the parameters that it claimed and those that it changed."""

    def __init__(self) -> None:
        self.stages: list[tuple[set[str], set[str]]] = []

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._before = {
            name: parameter.detach().clone() for name, parameter in pl_module.named_parameters()
        }

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        listed = {id(parameter) for parameter in pl_module.stage.parameters}
        claimed, changed = set(), set()
        for name, parameter in pl_module.named_parameters():
            if id(parameter) in listed:
                claimed.add(name)
            if not torch.equal(parameter, self._before[name]):
                changed.add(name)
        self.stages.append((claimed, changed))


class PermutationWatch(Callback):
    """Checks, at each stage's first batch, that permuting the rows permutes their losses."""

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, index: int
    ) -> None:
        if index or pl_module.stage_epoch:
            return
        rows = torch.arange(len(batch.labels), device=batch.labels.device).roll(1)
        permuted = batch._replace(inputs=batch.inputs[rows], labels=batch.labels[rows])
        batch = batch._replace(inputs=batch.inputs.clone())  # Neither takes queries that were kept.
        with torch.no_grad():
            found, wanted = pl_module.stage.loss(permuted), pl_module.stage.loss(batch)[rows]
        assert torch.allclose(found, wanted, atol=1e-4, rtol=1e-4), (
            f"A loss of '{pl_module.stage.name}' depends on the image's place in its batch."
        )
