"""Apple's GPU has no float64, so what needs it is computed on the CPU."""

import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract import probes
from cl_lightning.contract.second_device import SecondDevice, is_on_device, tensors_in
from tests.shipped import SETTINGS


class WithoutFloat64(SecondDevice):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        assert not any(x.dtype == torch.float64 and is_on_device(x) for x in tensors_in(result))
        return result


@pytest.mark.slow
@pytest.mark.parametrize("method", [cl.RanPAC, cl.InfLoRA, cl.EvoPrompt, cl.WhitenedNME])
def test_a_run_keeps_float64_off_the_device(vit, colours, monkeypatch, method):
    monkeypatch.setattr(probes, "SecondDevice", WithoutFloat64)
    model = method(str(vit), **SETTINGS[method].get("arguments", {}))
    data = cl.TaskStreamDataModule(root=colours, num_tasks=2, image_size=16)
    with probes.on_a_second_device() as there:
        trainer = cl.StreamTrainer(logger=False, readouts={"ridge": cl.Ridge(50)}, **there)
        assert trainer.fit(model, data)["finished"]
