"""The contract under the A100 overlays' settings: `make gpu-check`."""

import os
from pathlib import Path

import pytest
import torch

import cl_lightning as cl
from tests.helpers import results
from tests.shipped import SETTINGS
from tests.speed_helpers import HEADLINE, flags_of

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("CHECK_DEVICE", "cuda")


class OnDevice(cl.Contract):
    trainer = {"accelerator": DEVICE, "precision": "bf16-mixed", "sync_every_n_steps": 10}  # noqa: RUF012
    data = {"augment_on_device": True}  # noqa: RUF012
    # These compare two runs bit for bit, which is promised on a CPU only.
    test_two_processes_match_one = None
    test_resumes_exactly_from_every_checkpoint = None
    test_test_images_do_not_influence_training = None
    test_the_checkpoint_is_enough = None


for method, settings in SETTINGS.items():
    name = f"Test{method.__name__}"
    globals()[name] = type(name, (OnDevice,), {"method": method, **settings})


@pytest.mark.parametrize("method", HEADLINE)
def test_the_overlay_compiles_learns_and_predicts(cli, config, colours, method):
    torch.compiler.reset()
    overlay = ["--config=overlays/a100", f"--trainer.accelerator={DEVICE}", "--data.num_workers=2"]
    cli("fit", "--config", config, *flags_of(method), *overlay).ok()
    assert results()["final_average_accuracy"] >= 50
    task = "task-1" if method is cl.MEAT else None
    assert cl.Predictor("run", task).classify(Path(colours, "test/class00/0.png")).label
