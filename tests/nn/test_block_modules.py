import pytest
import torch
from timm.layers import Attention

from cl_lightning import Attachment
from cl_lightning.backbone.block import _attend
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.contract.job import probe_images
from cl_lightning.nn.attachments.block_modules import (
    KINDS,
    Adapter,
    FiLM,
    LoRA,
    ModuleBank,
    Prefix,
    for_all_images,
)
from tests.helpers import assert_golden
from tests.prompt_helpers import CASES, case


def bank_of(**tensors):
    """Build a bank from tensors [tasks, ...], for one block."""
    bank = ModuleBank()
    for rows in zip(*tensors.values(), strict=True):
        bank.append({name: row[None] for name, row in zip(tensors, rows, strict=True)})
    return bank


def test_golden_prefix_attention():
    given, expected = case("prefix_attention")
    layer = Attention(4, given.num_heads, qkv_bias=True)
    layer.load_state_dict({key: getattr(given, key) for key in layer.state_dict()})
    prefix = Prefix(([0], {"k": given.prefix_k[:, None], "v": given.prefix_v[:, None]}))
    assert_golden(_attend(layer, 0, given.x, prefix, slice(None)), expected["y"])
    assert_golden(_attend(layer, 1, given.x, prefix, slice(None)), expected["y_no_prefix"])


def test_each_image_gets_its_own_key_and_value_unlike_the_released_gather():
    inputs, outputs = CASES["legacy_gather"]["inputs"], CASES["legacy_gather"]["outputs"]
    prompts = torch.tensor(inputs["prompts"])
    bank = bank_of(k=prompts[:, 0], v=prompts[:, 1])
    for routes, leaked in zip(inputs["batches"], outputs["received"], strict=True):
        gathered = bank.gather(torch.tensor(routes))
        received = torch.cat([gathered["k"], gathered["v"]], dim=1).tolist()
        assert received == prompts[routes].tolist()
        assert (received == leaked) == (len(routes) == 1)


def test_golden_lora():
    given, expected = case("hide_lora")
    bank = bank_of(**{name: getattr(given, name) for name in ("a_k", "b_k", "a_v", "b_v")})
    lora, layer = LoRA(([0], bank.gather(given.task))), torch.nn.Linear(4, 12)
    assert_golden(lora.linear(0, "qkv", layer, given.x) - layer(given.x), expected["delta_qkv"])
    assert torch.equal(lora.linear(0, "fc1", layer, given.x), layer(given.x))


def test_golden_adapter():
    given, expected = case("hide_adapter")
    bank = bank_of(**{name: getattr(given, name) for name in ("w_down", "b_down", "w_up", "b_up")})
    adapter = Adapter(([0], bank.gather(given.task)))
    assert_golden(adapter.branch(0, "attention", None, given.a), expected["y"])
    assert torch.equal(adapter.branch(0, "mlp", None, given.a), given.a)


def test_film_scales_and_shifts_after_each_norm():
    module = FiLM.fresh(1, 2, 0) | {
        "mlp_gamma": torch.tensor([[1.0, -1]]),
        "mlp_beta": torch.ones(1, 2),
    }
    film, tokens = FiLM(([3], for_all_images(module))), torch.tensor([[[2.0, 5]]])
    assert film.norm(3, "mlp", torch.nn.Identity(), tokens).tolist() == [[[5, 1]]]
    assert film.norm(3, "attention", torch.nn.Identity(), tokens).tolist() == [[[2, 5]]]


@pytest.mark.parametrize("kind", KINDS)
def test_fresh_modules_leave_the_feature_alone_but_a_zero_prefix_does_not(vit, kind):
    backbone, module = load_backbone(str(vit)), KINDS[kind].fresh(2, 32, 3)
    if kind == "prompt":
        module = {name: 0 * tensor for name, tensor in module.items()}
    plain = backbone(probe_images(), Attachment())
    attached = backbone(probe_images(), KINDS[kind](([0, 5], for_all_images(module))))
    assert torch.allclose(attached, plain, atol=1e-6) == (kind != "prompt")


def test_initial_values_take_the_rank_as_fan_in():
    torch.manual_seed(0)
    assert LoRA.fresh(5, 768, 4)["a_k"].abs().max() == pytest.approx(0.5, abs=0.01)
    assert Adapter.fresh(5, 768, 3)["w_down"].std() == pytest.approx(1 / 3, abs=0.01)
    assert Prefix.fresh(5, 768, 3)["v"].abs().max() == pytest.approx(1, abs=0.01)
