"""Runs seven methods for 10 and for 100 tasks on a tiny ViT, and prints how their costs grow.

    python benchmarks/long.py [METHOD ...]

A task has two classes, of 16 or 17 training and 5 test images. Each run has a process of its own,
with one thread and an empty store. The trainer's settings are the defaults, without W&B. The
methods' are too, but for fewer epochs, and sizes that suit the ViT.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from cl_lightning.contract.tiny import write_colours, write_tiny_vit
from cl_lightning.core.processor import device_name

TASKS = (10, 100)
METHODS = {
    "EvoPrompt": {"epochs": 2},
    "HiDePrompt": {
        "epochs": 2,
        "callbacks": {"tii": {"image_epochs": 2, "epochs": 1}, "tap": {"epochs": 1}},
    },
    "AdaPromptCL": {"epochs": 2, "warmup_epochs": 2, "group_epochs": 1},
    "MEAT": {"epochs": 2, "warmup_epochs": 0},
    "L2P": {"epochs": 2},
    "RanPAC": {"epochs": 2, "projection_size": 512, "bottleneck": 4},
    "SLCA": {"epochs": 2, "callbacks": {"alignment": {"epochs": 1}}},
}
#: Stages whose epoch has a step for each old class, as their papers define it.
REPLAY = ("fit:align", "fit:router_replay")


def measure(method: str, tasks: int, scratch: Path) -> dict[str, float]:
    run = scratch / f"{method}-{tasks}"
    config = {
        "model": {"class_path": method, "backbone": str(scratch / "vit"), **METHODS[method]},
        "data": {
            "root": str(scratch / f"images-{tasks}"),
            "scenario": "task" if method == "MEAT" else "class",
            "num_tasks": tasks,
            "image_size": 16,
            "batch_size": 16,
        },
        "trainer": {"default_root_dir": str(run), "logger": False, "accelerator": "cpu"},
    }
    (file := scratch / "run.yaml").write_text(json.dumps(config))
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CL_LIGHTNING_CACHE": f"{run}-cache"}
    with (log := scratch / "log").open("w") as notes:
        command = [sys.executable, "-m", "cl_lightning", "fit", f"--config={file}"]
        process = subprocess.Popen(command, env=environment, stdout=notes, stderr=notes)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log.read_text())
    steps = [
        x
        for task in json.loads((run / "results.json").read_text())["seconds"]
        for x in task.items()
    ]
    state = torch.load(run / "last.ckpt")["state_dict"].values()
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "folder (MB)": sum(x.stat().st_size for x in run.iterdir()) / 1e6,
        "peak less state (MB)": (peak - sum(x.nbytes for x in state)) / 1e6,
        "outside evaluation (s)": sum(x for name, x in steps if name != "evaluate"),
        "of that, without replay (s)": sum(
            x for name, x in steps if name not in ("evaluate", *REPLAY)
        ),
        "evaluation (s)": sum(x for name, x in steps if name == "evaluate"),
    }


def main(methods: list[str]) -> None:
    print(f"{device_name(torch.device('cpu'))}; {TASKS[0]} tasks → {TASKS[1]} tasks (ratio)\n")
    with tempfile.TemporaryDirectory() as folder:
        write_tiny_vit((scratch := Path(folder)) / "vit")
        for tasks in TASKS:
            write_colours(scratch / f"images-{tasks}", range(2 * tasks), train_images=16)
        for method in methods:
            short, long = (measure(method, tasks, scratch) for tasks in TASKS)
            if method == methods[0]:
                print("| method |", " | ".join(short), "|\n" + "|---" * (len(short) + 1) + "|")
            cells = (f"{short[x]:.1f} → {long[x]:.1f} ({long[x] / short[x]:.1f})" for x in short)
            print(f"| {method} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(METHODS))
