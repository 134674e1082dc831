import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from tests.helpers import logged
from tests.method_helpers import unchanged

IMAGES = probe_images()


@pytest.mark.slow
def test_aper_is_simplecil_with_a_second_half_that_only_the_first_task_trains(fit_tasks):
    (aper, states), (nme, _) = fit_tasks(cl.APER), fit_tasks(cl.NME, out="nme")
    assert states[0]["adapter.w_up"].any()
    assert unchanged(states[0], states[2], "adapter.", "means")
    assert len(logged("train/epoch")) == 2
    torch.testing.assert_close(aper.classifier.means[:, :32], nme.classifier.means)
    assert not torch.allclose(aper.classifier.means[:, 32:], nme.classifier.means, atol=1e-5)

    regrouped, _ = fit_tasks(
        cl.APER, "--data.num_tasks=2", "--data.first_task_classes=2", out="two"
    )
    torch.testing.assert_close(regrouped(IMAGES), aper(IMAGES), atol=1e-4, rtol=0)
    untrained, _ = fit_tasks(cl.APER, lr=1e-12, out="untrained")
    torch.testing.assert_close(untrained(IMAGES), nme(IMAGES), atol=1e-4, rtol=0)
