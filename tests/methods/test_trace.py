"""`trace` hands on the features of its pass, but never goes round a subclass's prediction."""

import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from tests.method_helpers import task


@pytest.mark.parametrize(
    "base", [cl.VPT, cl.EvoPrompt, cl.LAE, cl.DualPrompt, cl.SlowLoRA, cl.Classifier]
)
def test_a_subclass_is_scored_through_its_own_predict(vit, base):
    class Shifted(base):
        def predict(self, images, task=None):
            return super().predict(images, task) + 1

    images, given = probe_images(), task(0, [0, 1], "task")
    plain, shifted = base(str(vit)), Shifted(str(vit))
    for method in (plain, shifted):
        method.begin_task(given)
        assert torch.equal(method.trace(images, given)["logits"], method.predict(images, given))
    assert torch.equal(plain.trace(images, given)["features"], plain.task_features(images, given))
