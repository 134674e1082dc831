"""What a method has grown from its data loads again, or its first task says so."""

from pathlib import Path

import pytest
import torch

import cl_lightning as cl
from tests.helpers import checkpoint


class KeepsPatches(cl.NME):
    def __init__(self, backbone: str, epochs: int | None = None) -> None:
        super().__init__(backbone)
        self.register_buffer("patches", torch.zeros(0))
        self.register_buffer("labels", torch.zeros(0))

    def on_task_end(self, boundary):
        super().on_task_end(boundary)
        patches, labels = boundary.collect(lambda images: images[..., :2, :2], "patches")
        self.patches = torch.cat([self.patches, patches])
        self.labels = torch.cat([self.labels.long(), labels])


class AddsALayerLate(cl.NME):
    def on_task_end(self, boundary):
        super().on_task_end(boundary)
        self.late = torch.nn.Linear(2, 2)


class TurnsItsBuffer(cl.Means):
    def add_task(self, task):
        super().add_task(task)
        self.register_buffer("table", torch.zeros(2, 3))

    def fit(self, features, labels):
        super().fit(features, labels)
        self.table = torch.zeros(3, 2)


def test_an_empty_buffer_takes_any_shape_and_type(cli, fit):
    fit(f"--model={__name__}.KeepsPatches").ok()
    cli("test", "--ckpt_path=run", f"--import={__name__}").ok()
    method = cl.load_method("run", allow_imports=[__name__])
    assert method.patches.shape[1:] == (3, 2, 2)
    torch.testing.assert_close(method.learned_state(), checkpoint()["state_dict"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("flag", "tensor"),
    [
        (f"--model={__name__}.AddsALayerLate", "late.weight"),
        (f"--trainer.readouts.mine={__name__}.TurnsItsBuffer", "table"),
    ],
)
def test_a_state_that_would_not_load_stops_the_first_task(fit, flag, tensor):
    fit(flag).refused("could not be loaded again", tensor, "add_task", status=1)
    assert not list(Path("run").glob("task-*.ckpt"))
