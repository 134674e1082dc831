from itertools import pairwise
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.methods.lae import KINDS, calibrated
from tests.method_helpers import shaped
from tests.prompt_helpers import begun
from tests.task_helpers import fit


@pytest.mark.parametrize(
    ("name", "size"), [("adapter", 42_270), ("lora", 76_810), ("prefix", 76_810)]
)
def test_lae_modules_have_the_papers_sizes_and_start_as_it_says(vit, name, size):
    count = sum(x.numel() for x in KINDS[name](None).draw(5, shaped(768)).values())
    assert count == size
    method, images = begun(cl.LAE(str(vit), module=name), 1), probe_images()
    # With a LoRA, the last block projects all tokens at once, which can round otherwise.
    gap = (method.features(images) - method.backbone(images)).abs().max()
    assert gap > 1e-3 if name == "prefix" else gap < 1e-5


def randomised(name):
    kind = KINDS[name](2)
    module = {key: torch.randn_like(x) for key, x in kind.draw(1, shaped(8)).items()}
    return kind.using(module), {key: x[0] for key, x in module.items()}


def test_the_adapter_runs_beside_attention_and_lora_leaves_the_queries():
    inputs, output, layer = torch.randn(2, 3, 8), torch.randn(2, 3, 8), torch.nn.Linear(8, 24)
    adapter, own = randomised("adapter")
    side = F.gelu(inputs @ own["w_down"] + own["b_down"]) @ own["w_up"] + own["b_up"]
    torch.testing.assert_close(
        adapter.branch(0, "attention", inputs, output), output + own["s"] * side
    )
    assert adapter.branch(0, "mlp", inputs, output) is output
    lora, own = randomised("lora")
    queries, keys, _ = (lora.linear(0, "qkv", layer, inputs) - layer(inputs)).chunk(3, -1)
    assert not queries.any()
    torch.testing.assert_close(
        keys, own["s_k"] * inputs @ own["a_k"] @ own["b_k"], atol=1e-4, rtol=0
    )


def test_calibration_gives_the_prefix_a_softmax_of_its_own():
    scores = torch.randn(2, 2, 3, 7)
    weights = calibrated(scores, 2)
    torch.testing.assert_close(weights[..., :2], scores[..., :2].softmax(-1))
    torch.testing.assert_close(weights[..., 2:], scores.softmax(-1)[..., 2:])
    prefix, own = randomised("prefix")
    queries, keys = torch.randn(2, 1, 1, 3, 8)
    alone = F.scaled_dot_product_attention(
        queries, *((own[f"s_{x}"] * own[x])[None, None] for x in "kv")
    )
    torch.testing.assert_close(prefix.attention(0, queries, keys, torch.zeros_like(keys)), alone)


class Steps(Callback):
    """Notes the modules and the newest head rows before each step."""

    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, method, *arguments):
        parts = method.online, method.offline
        flat = [
            x and torch.cat([y.detach().flatten() for y in x.tensors().values()]) for x in parts
        ]
        self.seen.append((*flat, method.head.weights[-1].detach().clone()))


def test_lae_freezes_first_and_averages_after_every_step(vit, colours):
    arguments = {"epochs": 2, "frozen_epochs": 1, "ema_decay": 0.8, "lr": 0.01}
    fit(cl.LAE, arguments, vit, colours, Path("run"), [steps := Steps()])
    online, offline, head = zip(*steps.seen, strict=True)  # Six steps a task.
    assert offline[:6] == (None,) * 6
    assert torch.equal(offline[6], online[6])
    moved = [not torch.equal(a, b) for a, b in pairwise(online)]
    assert moved[:13] == [True] * 6 + [False] * 3 + [True] * 3 + [False]
    assert not torch.equal(head[6], head[7])
    assert head[6].abs().max() < 0.005
    torch.testing.assert_close(offline[10], 0.8 * offline[9] + 0.2 * online[10])
    torch.testing.assert_close(offline[15], online[12] + 0.8**3 * (offline[12] - online[12]))
    assert not torch.equal(offline[12], online[12])


def test_lae_predicts_by_the_larger_probability(vit):
    method, images = begun(cl.LAE(str(vit)), 2), probe_images()
    for weights in method.head.weights:
        weights.normal_()
    alone = method.head(method.features(images)).softmax(1)
    torch.testing.assert_close(method(images).exp(), alone)
    method.offline.tensors()["w_up"].normal_()
    slow = method.head(method.features(images, method.offline.tensors())).softmax(1)
    torch.testing.assert_close(method(images).exp(), torch.maximum(alone, slow))
    assert (slow > alone).any()
