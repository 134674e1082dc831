"""Learning-rate schedules. Each maps (epoch from 0, base rate) to the rate in that epoch."""

import math
from collections.abc import Callable
from typing import Literal

Schedule = Callable[[int, float], float]
ScheduleName = Literal["constant", "step", "cosine"]


def lagged(name: ScheduleName, epochs: int, warmup: int = 0, step_every: int = 30) -> Schedule:
    """Return a schedule of HiDe-Prompt's code, which runs one epoch behind: k = max(e − 1, 0)."""

    def rate(epoch: int, base: float) -> float:
        k = max(epoch - 1, 0)
        if k < warmup:
            return 1e-6 + k * (base - 1e-6) / warmup
        if name == "step":
            return base * 0.1 ** (k // step_every)
        if name == "cosine":
            return 1e-5 + (base - 1e-5) * (1 + math.cos(math.pi * k / epochs)) / 2
        return base

    return rate


def half_cosine(epochs: int) -> Schedule:
    """Return lr · (1 + cos(π e / E)) / 2."""
    return lambda epoch, base: base * (1 + math.cos(math.pi * epoch / epochs)) / 2


def quarter_cosine(epochs: int) -> Schedule:
    """Return CODA-Prompt's lr · cos(99 π max(e − 1, 0) / (200 (E − 1))); constant if E is 1."""
    per_epoch = 99 * math.pi / (200 * max(epochs - 1, 1))
    return lambda epoch, base: base * math.cos(per_epoch * max(epoch - 1, 0))
