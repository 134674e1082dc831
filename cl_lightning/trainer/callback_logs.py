"""What callbacks log during validation and evaluation, combined over batches and ranks."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

from cl_lightning.core.errors import UserError, check_choice
from cl_lightning.trainer.launch.ranks import Ranks

_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {"sum": sum, "max": max, "min": min}


class _Entry(NamedTuple):
    value: float
    weight: int
    reduction: str
    to_loggers: bool


class CallbackLogs:
    """Stands in for `LightningModule.log`, which works only inside Lightning's own loops.

    Attributes:
        batch_size: The images of this rank's present batch, or None outside a batch's hooks.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.batch_size: int | None = None
        self._ranks = ranks
        self._entries: list[tuple[str, _Entry]] = []

    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        *,
        reduce_fx: str | Callable[..., Any] = "mean",
        sync_dist: bool = False,
        batch_size: int | None = None,
        **ignored: Any,
    ) -> None:
        """Note a value. Those of batches count from all ranks, and others only with `sync_dist`."""
        try:
            number = float(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"A callback logs '{name}' as a {type(value).__name__}, but it must be one number, "
                "such as a metric's compute()."
            ) from error
        reduction = reduce_fx if isinstance(reduce_fx, str) else reduce_fx.__name__
        check_choice(f"reduce_fx of '{name}'", reduction, ["mean", *_REDUCTIONS])
        if self._ranks.is_first or sync_dist or self.batch_size is not None:
            weight = batch_size or self.batch_size or 1
            self._entries.append((name, _Entry(number, weight, reduction, logger is not False)))

    def collect(self) -> tuple[dict[str, float], list[str]]:
        """Return each name's value, and the names that go to the loggers. All ranks call this."""
        by_name = defaultdict(list)
        for entries in self._ranks.gather(self._entries):
            for name, entry in entries:
                by_name[name].append(entry)
        self._entries = []
        values = {name: _reduce(entries) for name, entries in by_name.items()}
        return values, [name for name, entries in by_name.items() if entries[0].to_loggers]


def _reduce(entries: list[_Entry]) -> float:
    values = [entry.value for entry in entries]
    if entries[0].reduction == "mean":
        return fmean(values, [entry.weight for entry in entries])
    return _REDUCTIONS[entries[0].reduction](values)
