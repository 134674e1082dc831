"""Splits the time of `cl-lightning fit ARGUMENTS` into the model's arithmetic and all the rest.

Arithmetic is the ViT's passes, the loss, the backward pass and Adam. It is for one CPU process.
"""

import sys
import time
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

#: What is timed, as an owner and its function.
PARTS = {
    "arithmetic": [
        "cl_lightning.backbone.vit:Backbone _run",
        "cl_lightning.methods.bases.method:Method training_step",
        "torch:Tensor backward",
        "torch.optim.adam: adam",
    ],
    "reading and resizing images": ["cl_lightning.data.loading:ShardedImages __getitem__"],
    "checkpoints": ["cl_lightning.trainer.saving:Saver save"],
    "results and pictures": ["cl_lightning.trainer.recorder:Recorder publish"],
    "checking the cache": ["cl_lightning.backbone.execution:Execution begin_pass"],
}
seconds = dict.fromkeys(PARTS, 0.0)
running: list[str] = []


def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        running.append(part)
        try:
            return function(*args, **kwargs)
        finally:
            running.pop()
            if not running:  # Otherwise the caller's time holds it.
                seconds[part] += time.perf_counter() - start

    return call


def main() -> None:
    start = time.perf_counter()
    for module in ("cli.main", "config.fit_config"):
        resolve_name(f"cl_lightning.{module}")
    command = resolve_name("cl_lightning.cli.main:main")
    seconds["imports"] = time.perf_counter() - start
    for part, names in PARTS.items():
        for path, name in (x.split() for x in names):
            owner = resolve_name(path)
            setattr(owner, name, timed(part, getattr(owner, name)))
    if status := command(["fit", *sys.argv[1:]]):
        sys.exit(status)
    total = time.perf_counter() - start
    rest = total - sum(seconds.values())
    for part, taken in {**seconds, "the rest": rest, "total": total}.items():
        print(f"{part:28} {taken:7.1f} s {100 * taken / total:5.1f}%")


if __name__ == "__main__":
    main()
