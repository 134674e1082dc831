import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.methods.tuna import method as tuna
from tests.helpers import logged
from tests.method_helpers import unchanged

IMAGES = probe_images()


def test_tunas_merge_takes_the_largest_with_the_sign_of_the_sum():
    adapters = torch.tensor([[1.0, 2, 1], [-3, -3, -1], [1, 2, 0]])
    assert tuna.merged(adapters).tolist() == tuna.merged(adapters.flip(0)).tolist() == [-3, 2, -1]
    assert torch.equal(tuna.merged(adapters[[1, 1]]), adapters[1])


def test_tunas_overlap_compares_the_mean_directions_of_the_output_units():
    ups = torch.tensor([[[3.0, 0], [0, 2]], [[-5, -1], [0, 0]]])[:, None]
    assert tuna.overlap(ups) == 0.5  # |(½, ½) · (−1, 0)|
    assert tuna.overlap(ups[:1]) == 0


@pytest.mark.slow
def test_tuna_adds_the_surest_adapter_to_the_universal_one(fit_tasks):
    method, states = fit_tasks(cl.TUNA)
    assert unchanged(states[1], states[2], "adapters.", "callbacks.alignment.")
    assert not unchanged(states[1], states[2], "cosine_head.")
    assert len(logged("align/epoch")) == 2 * 2

    shares = [
        method.cosine_logits(method.task_features(IMAGES, x)).softmax(1) for x in method.tasks
    ]
    surest = torch.special.entr(torch.stack(shares)).sum(2).argmin(0)
    wanted = torch.stack(shares)[surest, range(len(IMAGES))] + shares[-1]
    torch.testing.assert_close(method(IMAGES).exp(), wanted)
    method.adapters[0]["w_up"].mul_(1000)
    latest, method.universal = method(IMAGES), "merged"
    assert not torch.allclose(method(IMAGES), latest, atol=1e-2)
    torch.testing.assert_close(method(IMAGES).exp().sum(1), torch.full((len(IMAGES),), 2.0))

    method.begin_task(cl.Task(3, "next", "class", (6,), ("new",)))
    assert torch.equal(method.adapters[3]["w_up"], method.adapters[2]["w_up"])
