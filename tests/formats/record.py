"""Records what a release promises, once: `python -m tests.formats.record CHECKOUT FOLDER`.

CHECKOUT is a clone at the released commit. `test_releases.py` holds later versions to FOLDER.
"""

import inspect
import json
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

#: The same on every machine, since the stored runs name it.
SCRATCH = Path("/tmp/format-1")
KEPT = ("last.ckpt", "config.yaml", "results.json", "metrics.csv")
#: Sizes that keep the files small, for the methods that have these arguments.
SMALL = {
    **{"epochs": 2, "warmup_epochs": 1, "prompt_length": 2, "context_length": 2, "pool_size": 4},
    **{"blocks": [0, 1], "general_blocks": [0], "expert_blocks": [1], "expert_length": 2},
    **{"top_k": 2, "components_per_task": 2, "projection_size": 32, "bottleneck": 4, "rank": 2},
    **{"module_size": 2, "clip": "clip", "ridge": 10.0},
}
CALLBACKS = {"HiDePrompt": {"tii": {"epochs": 2, "image_epochs": 2}, "tap": {"epochs": 2}}}
STOPPED = ("EvoPrompt", "SLCA", "PromptTuning")


def record_run(method, folder):
    from tests.formats import surface

    name, takes = method.__name__, {}
    for owner in method.__mro__[: 1 + ("kwargs" in str(inspect.signature(method))) * 9]:
        takes |= inspect.signature(owner.__init__).parameters
    arguments = {key: x for key, x in SMALL.items() if key in takes}
    arguments |= {"backbone": str(SCRATCH / "vit"), "callbacks": CALLBACKS.get(name)}
    path = name if method.__module__.startswith("cl_lightning") else f"{method.__module__}.{name}"
    data = {"root": "images", "num_tasks": 2, "image_size": 8, "batch_size": 8}
    data["scenario"] = "class" if "class" in method.scenarios else method.scenarios[0]
    shutil.rmtree("images", ignore_errors=True)
    surface.write_tasks("images", data["scenario"], range(2))
    data["augmentation"] = {"min_crop_area": 0.5, "flip": 0.5}
    config = {"model": {"class_path": path, "init_args": arguments}, "data": data}
    config["trainer"] = {"default_root_dir": name, "logger": False, "accelerator": "cpu"}
    Path("tiny.yaml").write_text(json.dumps(config))

    def keep(target):
        target.mkdir(parents=True)
        for file in KEPT:
            shutil.copy(Path(name, file), target)

    def keep_within_a_stage(self, *_):
        position = len(self.tasks), self.stage.name, self.stage_epoch
        if name in STOPPED and position == (2, "train", 1):
            keep(folder / "stopped" / name)

    with mock.patch.object(method, "on_train_epoch_start", keep_within_a_stage):
        surface.printed("fit", "--config=tiny.yaml")
    keep(folder / "finished" / name)
    return surface.predictions(name, "images")


def write_lines(path, entries):
    """Write a dictionary as JSON, with a line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(checkout, folder):
    from cl_lightning.cli.listing import shipped_methods
    from cl_lightning.cli.main import COMMANDS
    from cl_lightning.config.files import bundled_configs
    from tests.formats import surface

    folder.mkdir()
    shutil.copytree(surface.VIT, SCRATCH / "vit")
    os.chdir(SCRATCH)
    surface.write_clip(Path("clip"))
    guide = (checkout / "docs/writing-a-method.md").read_text()
    example = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    (folder / "my_method.py").write_text(example)
    sys.path.append(str(folder))
    methods = [*shipped_methods(), __import__("my_method").PromptTuning]
    write_lines(folder / "predictions.json", {x.__name__: record_run(x, folder) for x in methods})
    write_lines(folder / "signatures.json", surface.signatures())
    write_lines(folder / "flags.json", {name: surface.flags(name) for name in COMMANDS})

    configs = {name: surface.resolved(name) for name in bundled_configs()}
    everywhere = set.intersection(*map(set, configs.values()))
    usual = {
        key: json.loads(Counter(json.dumps(x[key]) for x in configs.values()).most_common(1)[0][0])
        for key in sorted(everywhere)
    }
    own = {
        name: {key: x for key, x in config.items() if key not in usual or usual[key] != x}
        for name, config in configs.items()
    }
    write_lines(folder / "configs.json", {"": usual} | own)


if __name__ == "__main__":
    checkout, folder = (Path(x).absolute() for x in sys.argv[1:])
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(checkout))
    try:
        record(checkout, folder)
    finally:
        shutil.rmtree(SCRATCH)
