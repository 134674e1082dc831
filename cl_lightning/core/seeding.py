"""Randomness is derived from the run's seed and a position in the run, and never saved."""

import hashlib
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch


def run_seed() -> int:
    """Return the seed last given to `lightning.seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", "0"))


def derive_seed(*position: int | str) -> int:
    """Hash a position, such as (seed, task, stage, epoch), to a 63-bit seed."""
    return int.from_bytes(hashlib.sha256(repr(position).encode()).digest()[:8]) >> 1


def reseed(*position: int | str) -> None:
    """Set the global generators of torch, NumPy and Python from a position."""
    seed = derive_seed(*position)
    # `torch.manual_seed` would spend milliseconds on the kinds of device that are absent.
    if (accelerator := _accelerator()) is not None:
        torch.get_device_module(accelerator).manual_seed(seed)
    seed_cpu_generators(seed)


@cache
def _accelerator() -> torch.device | None:
    return torch.accelerator.current_accelerator(check_available=True)


def seed_cpu_generators(seed: int) -> None:
    """Set the global generators, but not those of accelerators."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def private_cpu_generators() -> Iterator[None]:
    """Put the generators of `seed_cpu_generators` back as they were."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
