"""Times the contenders in turns, and works out the ratios."""

import logging
import multiprocessing
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from cl_lightning.backbone.linear import uses_onednn
from cl_lightning.bench import contenders
from cl_lightning.bench.contenders import Contender
from cl_lightning.bench.workload import SIZES, write_images
from cl_lightning.engine.precision import has_native_bfloat16
from cl_lightning.engine.tracking.hardware import device_name

logger = logging.getLogger(__name__)


def benchmark(
    device: torch.device, size: str, repeats: int, fast: Mapping[str, Any], onednn: bool
) -> dict[str, Any]:
    """Compare this package with the baseline. `fast` holds the trainer's settings of fast.yaml."""
    step, run = SIZES[size]
    if not onednn:  # A CPU's bfloat16 is oneDNN's too.
        fast = {**fast, "prefer_bf16": False}
    baseline, exact = Contender("baseline", device, None), Contender("exact", device, {}, onednn)
    # The first two steps compile and fill caches.
    steps = _in_turns(
        [baseline, exact], partial(contenders.time_step, workload=step), 2, 2 * repeats + 1
    )
    for name, figures in steps.items():
        flop = contenders.step_flop(step, whole_last_block=name == "baseline")
        figures["matmul_share"] = flop / figures["median"] / figures["matmul_rate"]
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder), run)
        work = partial(contenders.time_run, workload=run, root=Path(folder))
        all_three = [baseline, exact, Contender("fast", device, dict(fast), onednn)]
        runs = _in_turns(all_three, work, int(device.type == "cuda"), repeats)
    return {
        "device": device_name(device),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "onednn": onednn and device.type == "cpu" and uses_onednn(),
        "fast_in_bf16": bool(fast.get("prefer_bf16")) and has_native_bfloat16(device),
        "workloads": {"step": asdict(step), "run": asdict(run)},
        "step": steps,
        "run": runs,
        "speedup": {
            "exact_step": steps["baseline"]["median"] / steps["exact"]["median"],
            "exact_run": runs["baseline"]["median"] / runs["exact"]["median"],
            "fast_run": runs["baseline"]["median"] / runs["fast"]["median"],
        },
    }


def _in_turns(
    field: list[Contender], work: Callable[[Contender], float], warmups: int, repeats: int
) -> dict[str, dict[str, Any]]:
    """Let each do `work` once a round, so that a busy spell of the machine slows all alike."""
    seconds: dict[str, list[float]] = {x.name: [] for x in field}
    with ExitStack() as exits:
        server = multiprocessing.get_context("forkserver")
        server.set_forkserver_preload([contenders.__name__])
        pools = [exits.enter_context(ProcessPoolExecutor(1, server)) for _ in field]
        for turn in range(-warmups, repeats):
            for contender, pool in zip(field, pools, strict=True):
                taken = pool.submit(work, contender).result()
                if turn >= 0:
                    logger.info("%s, %d/%d: %.3g s", contender.name, turn + 1, repeats, taken)
                    seconds[contender.name].append(taken)
        return {
            contender.name: {
                "seconds": seconds[contender.name],
                "median": median(seconds[contender.name]),
                "peak_bytes": pool.submit(contenders.peak_bytes, contender.device).result(),
                "matmul_rate": pool.submit(contenders.matmul_rate, contender).result(),
            }
            for contender, pool in zip(field, pools, strict=True)
        }
