"""Every exported method is held to the contract. A new one joins by being exported."""

from typing import ClassVar

import cl_lightning as cl
from cl_lightning.cli.listing import shipped_methods
from tests.prompt_helpers import HIDE, ROUTED

# Where the paper's settings do not suit 17 images a task.
SETTINGS = {
    cl.EvoPrompt: {"arguments": {"epochs": 4, "lr": 0.01}},
    cl.LinearProbe: {"arguments": {"epochs": 3}},
    cl.FineTuning: {"arguments": {"epochs": 3, "lr": 3e-4}, "tunes_backbone": True},
    cl.JointTraining: {"arguments": {"epochs": 3, "lr": 1e-3}, "tunes_backbone": True},
    cl.NME: {},
    cl.L2P: {
        "arguments": {"epochs": 3, "lr": 0.02, "top_k": 2, "prompt_length": 2},
        "noiseless_arguments": {"train_selection": "per_image"},
    },
    cl.DualPrompt: {"arguments": ROUTED},
    cl.SPromptPlusPlus: {"arguments": ROUTED | {"expert_length": 2}},
    cl.CODAPrompt: {"arguments": {"epochs": 3, "lr": 0.01, "components_per_task": 2}},
    cl.HiDePrompt: {"arguments": HIDE, "noiseless_arguments": {"contrastive_weight": 0.0}},
}

for method in shipped_methods():
    name = f"Test{method.__name__}"
    globals()[name] = type(name, (cl.Contract,), {"method": method, **SETTINGS.get(method, {})})


class TestHiDeOverLoRAWithKeys(cl.Contract):
    method = cl.HiDePrompt
    arguments: ClassVar = (
        HIDE
        | ROUTED
        | {
            "module": "lora",
            "contrastive_weight": 0.0,
            "callbacks": {
                "tii": None,
                "tap": cl.ClassifierAlignment("variance", epochs=2, lr=0.05),
            },
        }
    )
