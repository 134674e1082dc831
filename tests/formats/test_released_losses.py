"""The signatures that `loss` had at 78421ef can still be called, and overridden."""

import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from tests.method_helpers import task
from tests.shipped import SETTINGS
from tests.task_helpers import NOISELESS

TASK, LABELS = task(0, [0, 1]), torch.arange(12) % 2


class OfEvoPrompt(cl.EvoPrompt):
    def loss(self, batch, classes):
        assert classes == (0, 1)
        return 2 * super().loss(batch, classes=classes)


class OfRanPAC(cl.RanPAC):
    def loss(self, batch):
        return 2 * super().loss(batch)


def over(base):
    class Doubled(base):
        def loss(self, images, targets, task):
            return 2 * super().loss(images, targets, task=task)

    return Doubled


@pytest.mark.parametrize("own", [OfEvoPrompt, OfRanPAC, *map(over, (cl.HAT, cl.LwF, cl.MEAT))])
def test_an_override_of_the_released_signature_trains(vit, own):
    losses, base = [], own.__base__
    for cls in (base, own):
        torch.manual_seed(0)
        quiet = NOISELESS if base.scenarios == ("task",) else {}
        method = cls(str(vit), **SETTINGS[base]["arguments"] | quiet)
        method.begin_task(TASK)
        losses.append(method.stages(TASK)[0].loss(cl.Batch(probe_images(), LABELS, None, 12)))
    assert losses[0].all()
    torch.testing.assert_close(losses[1], 2 * losses[0])
