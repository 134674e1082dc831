import pytest
import torch
import torch.nn.functional as F

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.methods import ease
from tests.method_helpers import unchanged

IMAGES = probe_images()


def test_ease_infers_old_prototypes_from_the_classes_measured_under_both_adapters():
    prototypes, owners = (
        torch.randn(4, 3, 5, generator=torch.Generator().manual_seed(0)),
        [0, 1, 1, 2],
    )
    filled = ease.completed(prototypes, owners)
    assert all(
        torch.equal(filled[c, : i + 1], prototypes[c, : i + 1]) for c, i in enumerate(owners)
    )
    torch.testing.assert_close(filled[:3, 2], prototypes[3, 2].expand(3, -1))
    weights = F.cosine_similarity(prototypes[0, 0], prototypes[1:, 0]).softmax(0)
    torch.testing.assert_close(filled[0, 1], weights @ prototypes[1:, 1])
    assert torch.equal(ease.completed(filled, owners), filled)


@pytest.mark.slow
def test_ease_weighs_a_classs_own_adapter_against_the_others(fit_tasks):
    method, states = fit_tasks(cl.EASE, alpha=0.5, lr=3.0)
    assert unchanged(states[1], states[2], "adapters.")
    assert torch.equal(states[1]["prototypes"][2:], states[2]["prototypes"][2:4, :2])
    assert not torch.equal(states[1]["prototypes"][:2, 1], states[2]["prototypes"][:2, 1])
    under = [cl.cosines(method.adapted(IMAGES, j), method.prototypes[:, j]) for j in range(3)]
    wanted = under[1][:, 2] + 0.5 / 2 * (under[0][:, 2] + under[2][:, 2])
    torch.testing.assert_close(method(IMAGES)[:, 2], wanted)
    method.alpha = 0
    torch.testing.assert_close(method(IMAGES)[:, 4:], under[2][:, 4:])
