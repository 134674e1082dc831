"""Times the contenders in turns, and works out the ratios."""

import logging
import multiprocessing
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from cl_lightning.backbone.linear import uses_onednn
from cl_lightning.bench import contenders, flagship, frozen
from cl_lightning.bench.contenders import Contender
from cl_lightning.bench.workload import SIZES, Workload, write_images
from cl_lightning.core.processor import device_name
from cl_lightning.trainer.precision import has_native_bfloat16, resolve_frozen_precision

logger = logging.getLogger(__name__)

#: Each speed-up's part, the rival and our contender in it, and the figure that is compared.
_RATIOS = {
    "exact_step": ("step", "baseline", "exact", "median"),
    "exact_run": ("run", "baseline", "exact", "median"),
    "fast_run": ("run", "baseline", "fast", "median"),
    "forward": ("forward", "baseline", "fast", "median"),
    "study": ("study", "baseline", "exact", "total"),
    "fast_study": ("study", "baseline", "fast", "total"),
    "flagship": ("flagship", "bare", "exact", "median"),
}


def benchmark(
    device: torch.device,
    size: str,
    repeats: int,
    fast: Mapping[str, Any],
    onednn: bool,
    parts: Collection[str] = ("step", "run", "forward", "study", "flagship"),
) -> dict[str, Any]:
    """Compare this package with the baseline. `fast` holds the trainer's settings of fast.yaml."""
    sizes, gpu = SIZES[size], device.type == "cuda"
    if not onednn:  # A CPU's bfloat16 and int8 are oneDNN's too.
        fast = {**fast, "prefer_bf16": False, "frozen_precision": None}
    baseline, exact = Contender("baseline", device, None), Contender("exact", device, {}, onednn)
    field = [baseline, exact, Contender("fast", device, dict(fast), onednn)]
    timings = {}
    # The first two steps or passes compile and fill caches.
    if "step" in parts:
        work = partial(contenders.time_step, workload=sizes.step)
        timings["step"] = _in_turns(field[:2], work, 2, 2 * repeats + 1)
        for name, figures in timings["step"].items():
            flop = contenders.step_flop(sizes.step, whole_last_block=name == "baseline")
            figures["matmul_share"] = flop / figures["median"] / figures["matmul_rate"]
    if "run" in parts:
        with _on_images(contenders.time_run, sizes.run) as work:
            timings["run"] = _in_turns(field, work, int(gpu), repeats)
    if "forward" in parts:
        work = partial(frozen.time_forward, workload=sizes.step)
        timings["forward"] = _in_turns(field[::2], work, 2, 2 * repeats + 1)
    if "study" in parts:
        with _on_images(frozen.time_study, sizes.study) as work:
            timings["study"] = _in_turns(field, work, 0, len(frozen.STUDY))
    if "flagship" in parts:
        timings["flagship"] = _time_flagship(exact, sizes.flagship, repeats)
    return {
        "device": device_name(device),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "onednn": onednn and device.type == "cpu" and uses_onednn(),
        "fast_in_bf16": bool(fast.get("prefer_bf16")) and has_native_bfloat16(device),
        "frozen_precision": resolve_frozen_precision(fast.get("frozen_precision"), device, {}),
        "workloads": {name: asdict(x) for name, x in sizes._asdict().items()},
        **timings,
        "speedup": {
            name: timings[part][rival][figure] / timings[part][ours][figure]
            for name, (part, rival, ours, figure) in _RATIOS.items()
            if part in timings
        },
    }


def _time_flagship(ours: Contender, workload: Workload, repeats: int) -> dict[str, dict[str, Any]]:
    with _on_images(flagship.time_step, workload) as work:
        timings = _in_turns([replace(ours, name="bare"), ours], work, 0, repeats)
    for name, figures in timings.items():
        flop = flagship.step_flop(workload, whole_last_block=name == "bare")
        figures["matmul_share"] = flop / figures["median"] / figures["matmul_rate"]
        figures["images_per_second"] = workload.batch_size / figures["median"]
    return timings


@contextmanager
def _on_images(work: Callable[..., float], workload: Workload) -> Iterator[partial[float]]:
    with tempfile.TemporaryDirectory() as folder:
        write_images(root := Path(folder, "images"), workload)
        yield partial(work, workload=workload, root=root)


def _in_turns(
    field: list[Contender], work: Callable[..., float], warmups: int, repeats: int
) -> dict[str, dict[str, Any]]:
    """Let each do `work` once a round, so that a busy spell of the machine slows all alike."""
    seconds: dict[str, list[float]] = {x.name: [] for x in field}
    with ExitStack() as exits:
        server = multiprocessing.get_context("forkserver")
        server.set_forkserver_preload([frozen.__name__])
        pools = [exits.enter_context(ProcessPoolExecutor(1, server)) for _ in field]
        for turn in range(-warmups, repeats):
            for contender, pool in zip(field, pools, strict=True):
                taken = pool.submit(work, contender, turn).result()
                if turn >= 0:
                    logger.info("%s, %d/%d: %.3g s", contender.name, turn + 1, repeats, taken)
                    seconds[contender.name].append(taken)
        return {
            contender.name: {
                "seconds": seconds[contender.name],
                "median": median(seconds[contender.name]),
                "total": sum(seconds[contender.name]),
                "peak_bytes": pool.submit(contenders.peak_bytes, contender.device).result(),
                "matmul_rate": pool.submit(contenders.matmul_rate, contender).result(),
            }
            for contender, pool in zip(field, pools, strict=True)
        }
