"""The golden cases of MEAT and ESN, and settings that suit the tiny ViT."""

import json
from types import SimpleNamespace

import torch

import cl_lightning as cl
from cl_lightning.contract.job import Job
from cl_lightning.core.configured import class_path, describe
from tests.helpers import ROOT

CASES = json.loads((ROOT / "tests/golden/meat.json").read_text())["cases"]

RECIPE = {"epochs": 3, "head_lr": 0.03, "warmup_epochs": 0}
NOISELESS = {"stochastic_depth": 0.0, "mixup_alpha": 0.0, "cutmix_alpha": 0.0}
# With the paper's γ and rate, no gate would flip in nine steps.
TASK_METHODS = {
    cl.MEAT: RECIPE | {"gamma": 2.0, "mask_lr": 0.5},
    cl.Classifier: RECIPE,
    cl.Individual: RECIPE | {"lr": 3e-4},
    cl.TaskFineTuning: RECIPE | {"lr": 3e-4},
    cl.LwF: RECIPE | {"lr": 3e-4},
    cl.Piggyback: RECIPE | {"lr": 1e-3},
    cl.AdaptorBert: RECIPE | {"lr": 3e-3, "bottleneck": 4},
    cl.HAT: RECIPE | {"lr": 3e-4, "mask_lr": 0.2},
}


def _tensors(value):
    if isinstance(value, dict):
        return {key: _tensors(item) for key, item in value.items()}
    try:
        return torch.tensor(value) if isinstance(value, list) else value
    except ValueError:  # Heads of different sizes.
        return [torch.tensor(item) for item in value]


def case(name):
    """Return a case's inputs, with lists as tensors, and what it expects."""
    return SimpleNamespace(**_tensors(CASES[name]["inputs"])), CASES[name]["expected"]


def fit(method, arguments, vit, root, folder, callbacks=(), **data):
    """Learn a tiny stream in this process. Return the method and the results."""
    description = {
        "class_path": class_path(method),
        "init_args": describe(arguments | {"backbone": vit}),
    }
    job = Job(description, [], {"root": root, "num_tasks": 3} | data, folder, list(callbacks))
    built = job.build()
    return built, job.run(built).results
