"""Collectives. With one process they cost nothing."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cl_lightning.core.errors import CLLightningError, Interrupted
from cl_lightning.data.loading import RankInfo
from cl_lightning.trainer.launch.signals import StopRequest

Result = TypeVar("Result")

#: How long a rank waits for another's boundary work. A peer that has died is noticed at once.
_PATIENCE = timedelta(days=7)


class Ranks:
    """This process and its peers. Every rank must make the same calls in the same order.

    They talk over a gloo group of their own, so the timeout of DDP's group does not apply.
    """

    def __init__(self, info: RankInfo, device: torch.device, stop: StopRequest) -> None:
        self.info = info
        self.device = device
        self.is_first = info.rank == 0
        self.alone = info.world_size == 1
        self._stop = stop
        self._group: Any = None if self.alone else dist.new_group(backend="gloo", timeout=_PATIENCE)

    def close(self) -> None:
        if self._group is not None and dist.is_initialized():
            dist.destroy_process_group(self._group)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up a tensor over the ranks. The result is float64, on the CPU."""
        total = tensor.detach().cpu().to(torch.float64, copy=True)
        if not self.alone:
            dist.all_reduce(total, group=self._group)
        return total

    def gather(self, value: Result) -> list[Result]:
        """Return every rank's value, on every rank."""
        values: list[Any] = [value] * self.info.world_size
        if not self.alone:
            dist.all_gather_object(values, value, self._group)
        return values

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Run `work` everywhere and gather the results. One rank's error is raised on all."""
        return [_result_or_raise(outcome) for outcome in self.gather(_outcome_of(work))]

    def local(self, work: Callable[[], Result]) -> Result:
        """Run `work` everywhere, and return this rank's result. One's error is raised on all."""
        results: list[Result] = []
        self.each(lambda: results.append(work()))
        return results[0]

    def first(self, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0, and give its result or its error to all."""
        outcome: list[Any] = [_outcome_of(work) if self.is_first else None]
        if not self.alone:
            # An all-gather would hold a checkpoint's size once for each rank, on every rank.
            dist.broadcast_object_list(outcome, src=0, group=self._group)
            # Rank 0 must not go on, or leave, before all have received it.
            dist.barrier(self._group)
        result: Result = _result_or_raise(outcome[0])
        return result

    def poll(self, values: Tensor | None = None) -> list[float]:
        """Raise on all ranks if any was asked to stop. Return `values`, summed over the ranks."""
        signals = torch.zeros(self.info.world_size)
        signals[self.info.rank] = self._stop.signal_number
        sums = self.sum(signals if values is None else torch.cat([signals, values.cpu()]))
        if received := int(sums[: len(signals)].max()):
            raise Interrupted(received)
        return sums[len(signals) :].tolist()


def _outcome_of(work: Callable[[], Result]) -> Result | CLLightningError:
    try:
        return work()
    except CLLightningError as error:
        return error


def _result_or_raise(outcome: Result | CLLightningError) -> Result:
    if isinstance(outcome, CLLightningError):
        outcome.on_all_ranks = True
        raise outcome
    return outcome
