"""The golden cases' tiny EvoPrompt."""

import torch
from timm.models.vision_transformer import VisionTransformer

from cl_lightning import EvoPrompt
from cl_lightning.backbone.vit import Backbone
from tests.helpers import GOLDEN


def tensors(case, *names):
    return [torch.tensor(GOLDEN[case]["inputs"][name]) for name in names]


def golden_backbone():
    inputs = GOLDEN["prompted_forward"]["inputs"]
    vit = VisionTransformer(**inputs["vit_args"])
    vit.load_state_dict({key: torch.tensor(x) for key, x in inputs["vit_state"].items()})
    return Backbone(vit, "golden", (0, 0, 0), (1, 1, 1))


def golden_method(monkeypatch, tasks, method=EvoPrompt, **arguments):
    """Build a method on the golden backbone, and begin `tasks`."""
    monkeypatch.setattr(
        "cl_lightning.methods.bases.method.load_backbone", lambda _: golden_backbone()
    )
    if method is EvoPrompt:
        arguments |= {"hidden_nodes": 3, "prompt_length": 2}
    model = method("golden", **arguments)
    for each in tasks:
        model.begin_task(each)
    if method is EvoPrompt:
        set_memory(model, *tensors("memory_forward", "K", "V"))
    return model


def set_memory(model, keys, values):
    model.memory.load_state_dict({"keys": torch.as_tensor(keys), "values": torch.as_tensor(values)})


def set_head(model, weight, bias):
    sizes = [len(block) for block in model.head.biases]
    for blocks, tensor in ((model.head.weights, weight), (model.head.biases, bias)):
        for block, rows in zip(blocks, tensor.split(sizes), strict=True):
            block.copy_(rows)
