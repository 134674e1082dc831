import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import yaml

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("cl-lightning"))
GOLDEN = json.loads((ROOT / "tests/golden/evoprompt.json").read_text())["cases"]


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words, status=2):
        """Assert a short message on stderr that holds all of `words`."""
        assert self.status == status, self.err
        assert "Traceback" not in self.err
        assert self.out == ""
        message = self.err[self.err.index("error: ") :]
        for word in words:
            assert str(word) in message, message
        return self


def start(*arguments, program=(COMMAND,), env=None, **options):
    """Start the installed command, able to import the methods and callbacks in `tests`."""
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    return Finished(process.returncode, out, err)


def command(*arguments, **options):
    return finish(start(*arguments, **options))


def write_config(path, vit, images):
    config = {
        "model": {
            "class_path": "cl_lightning.EvoPrompt",
            "init_args": {"backbone": str(vit), "epochs": 2, "prompt_length": 2},
        },
        "data": {
            "root": str(images),
            "num_tasks": 3,
            "image_size": 16,
            "batch_size": 8,
            "augmentation": {"min_crop_area": 0.5, "flip": 0.5},
        },
        "trainer": {"default_root_dir": "run", "logger": False, "accelerator": "cpu"},
    }
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def results(run="run"):
    return json.loads(Path(run, "results.json").read_text())


def checkpoint(run="run", name="last.ckpt"):
    return torch.load(Path(run, name), weights_only=True)


def logged(name, run="run"):
    """Return (step, task, value) for each row of `metrics.csv` with this name."""
    with Path(run, "metrics.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["name"] == name]
    return [(int(row["step"]), int(row["task"]), float(row["value"])) for row in rows]


def files_of(folder):
    return {x.name: x.read_bytes() for x in Path(folder).iterdir() if x.name != ".lock"}


def assert_same_run(first, second):
    torch.testing.assert_close(
        checkpoint(first)["state_dict"], checkpoint(second)["state_dict"], atol=0, rtol=0
    )
    assert results(first)["accuracy_matrix"] == results(second)["accuracy_matrix"]
    assert Path(first, "metrics.csv").read_text() == Path(second, "metrics.csv").read_text()


def assert_golden(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected).to(actual), atol=1e-4, rtol=0)


def mostly_slow(values, *everyday):
    """Leave all of a test's parameters to `make test-all`, but for the `everyday` ones."""
    return [pytest.param(x, marks=() if x in everyday else pytest.mark.slow) for x in values]
