"""A stream of 100 tasks holds no more than the method's own state."""

import ctypes
import gc
import json
import os
from pathlib import Path
from statistics import median

import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from cl_lightning.data.loading import LocalBatch
from tests.forking import forked
from tests.helpers import results

pytestmark = [
    pytest.mark.faults,
    pytest.mark.skipif(not Path("/proc/self").exists(), reason="Needs /proc."),
]


class Census(cl.BoundaryCallback):
    def on_task_start(self, method, boundary):
        if boundary.task.index % 5 != 4:
            return
        gc.collect()
        # glibc holds on to the freed buffers of pictures, some 10 to 30 MB, and then lets them go.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        threads = list(Path("/proc/self/task").iterdir())
        own = len(method.learned_state()) + len(method.backbone.execution.cache)
        # Each evaluation set that stays in memory is one batch of four tensors.
        own += 4 * sum(type(x) is LocalBatch for x in gc.get_objects())
        row = {
            "megabytes": int(Path("/proc/self/statm").read_text().split()[1])
            * os.sysconf("SC_PAGESIZE")
            / 1e6,
            "files": len(list(Path("/proc/self/fd").iterdir())),
            "threads": len(threads),
            "children": sum(len((x / "children").read_text().split()) for x in threads),
            "tensors": sum(type(x) in (torch.Tensor, torch.nn.Parameter) for x in gc.get_objects())
            - own,
        }
        with Path("census").open("a") as file:
            print(json.dumps(row), file=file)


def test_nothing_grows_over_a_hundred_tasks(config):
    flags = [f"--data.root={write_colours(Path('many'), range(200), train_images=2)}"]
    flags += ["--data.num_tasks=100", "--data.max_test_images_per_class=1", "--data.num_workers=1"]
    flags += ["--model.epochs=1", "--trainer.evaluate_every_n_tasks=10", "--trainer.logger=true"]
    forked("fit", "--config", config, *flags, f"--model.callbacks.census={__name__}.Census").ok()
    assert len(results()["accuracy_matrix"]) == 100
    rows = [json.loads(line) for line in Path("census").read_text().splitlines()]
    print(*rows, sep="\n")
    # By task 30, the pictures have their full size.
    early, late = (
        {x: median(row[x] for row in part) for x in rows[0]} for part in (rows[5:10], rows[-5:])
    )
    for name in ("files", "threads", "children", "tensors"):
        assert late[name] <= early[name], name
    assert late["megabytes"] - early["megabytes"] < 15  # W&B keeps its latest tables, which widen.
