"""The simulated device follows CUDA's rules, no more and no less."""

import pytest
import torch
import torch.nn.functional as F

import cl_lightning as cl
from cl_lightning.backbone.attachment import attend
from cl_lightning.contract.probes import on_a_second_device
from cl_lightning.contract.second_device import DEVICE, SecondDevice

CPU = torch.device("cpu")


@pytest.fixture
def pair():
    with SecondDevice():
        yield torch.ones(3, device=DEVICE), torch.ones(3)


@pytest.mark.parametrize(
    ("work", "place"),
    [
        (lambda there, here: there * here.sum(), DEVICE),
        (lambda there, here: there[here.long()], DEVICE),
        (lambda there, here: there.new_zeros(2)[:1].detach(), DEVICE),
        (lambda there, here: torch.zeros_like(there), DEVICE),
        (lambda there, here: here.to(there), DEVICE),
        (lambda there, here: torch.nn.Linear(3, 3).to(DEVICE)(there), DEVICE),
        (lambda there, here: here.copy_(there), CPU),
        (lambda there, here: there.cpu() + here, CPU),
        (lambda there, here: there.to("cpu"), CPU),
        (lambda there, here: torch.zeros_like(there, device="cpu"), CPU),
    ],
)
def test_what_cuda_allows_lands_where_it_would(pair, work, place):
    assert work(*pair).device == place
    assert [x.device for x in pair] == [DEVICE, CPU]


@pytest.mark.parametrize(
    "work",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([there, here]),
        lambda there, here: here[there.long()],
        lambda there, here: there.__setitem__([0, 1, 2], here),
        lambda there, here: here.sum().add_(there.sum()),
        lambda there, here: there.numpy(),
        lambda there, here: there.normal_(generator=torch.Generator()),
    ],
)
def test_what_cuda_refuses_fails(pair, work):
    with pytest.raises(AssertionError):
        work(*pair)


def test_attention_gives_a_lone_mask_the_same_gradient_without_asking_for_it_alone():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(4, 2, 2, 5, 5, generator=generator)
    mask = inputs[3].clone().requires_grad_()
    [wanted] = torch.autograd.grad(F.scaled_dot_product_attention(*inputs[:3], mask).sum(), mask)
    with SecondDevice():
        arguments = *inputs[:3].to(DEVICE), mask.to(DEVICE)
        with pytest.raises(AssertionError, match="mask alone"):
            F.scaled_dot_product_attention(*arguments)
        attend(*arguments).sum().backward()
    assert torch.equal(mask.grad, wanted)


def test_float64_stays_on_the_cpu(pair):
    there, here = pair
    assert there.cpu().double().device == CPU
    for work in (there.double, lambda: here.double().to(DEVICE)):
        with pytest.raises(AssertionError, match="float64 tensor on the device"):
            work()


@pytest.mark.slow
def test_each_readout_is_fitted_there(vit, colours):
    readouts = {
        "ridge": cl.Ridge(50),
        "discriminant": cl.Discriminant(),
        "mahalanobis": cl.Mahalanobis(),
        "whitened": cl.WhitenedMeans(),
        "aligned": cl.GaussianAlignment(centroids=2, epochs=1),
    }
    data = cl.TaskStreamDataModule(root=colours, num_tasks=2, image_size=16)
    with on_a_second_device() as there:
        trainer = cl.StreamTrainer(logger=False, readouts=readouts, **there)
        assert trainer.fit(cl.NME(str(vit)), data)["readouts"].keys() == readouts.keys()
