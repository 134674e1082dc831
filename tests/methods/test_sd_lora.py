from copy import deepcopy

import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from tests.method_helpers import unchanged

IMAGES = probe_images()


@pytest.mark.slow
def test_sd_lora_keeps_old_directions_and_learns_their_magnitudes_anew(fit_tasks):
    method, states = fit_tasks(cl.SDLoRA, lr=0.02)
    assert unchanged(states[1], states[2], "pairs.", "head.")
    assert (states[2]["magnitudes"] != 0.8).all()

    folded = deepcopy(method.backbone)
    for task, magnitude in enumerate(method.magnitudes):
        for index, block in enumerate(folded.vit.blocks):
            for name, rows in (("q", slice(32)), ("v", slice(64, 96))):
                a, b = (method.pairs[task][f"{x}_{name}"][index] for x in "ab")
                norm = a.norm() * b.norm() if task < 2 else 1
                block.attn.qkv.weight[rows] += magnitude * (a @ b).T / norm
    before = method.features(IMAGES)
    torch.testing.assert_close(folded(IMAGES), before, atol=1e-4, rtol=0)
    method.pairs[0]["b_v"].mul_(5)
    torch.testing.assert_close(method.features(IMAGES), before, atol=1e-4, rtol=0)

    method.begin_task(cl.Task(3, "next", "class", (6,), ("new",)))
    assert method.magnitudes.tolist() == pytest.approx([0.8] * 4)
    assert not method.pairs[3]["b_q"].any()
