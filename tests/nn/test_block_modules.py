from dataclasses import replace

import pytest
import torch
from timm.layers import Attention

from cl_lightning import Attachment
from cl_lightning.backbone.block import _attend
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.contract.job import probe_images
from cl_lightning.core.errors import UserError
from cl_lightning.methods.hide_prompt.method import KINDS
from cl_lightning.nn.attachments.block_modules import FiLM
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.attachments.prefix import Prefix
from cl_lightning.nn.weight_set import ModuleBank
from tests.helpers import assert_golden
from tests.method_helpers import shaped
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
    prefix = Prefix(2).per_image({"k": given.prefix_k[:, None], "v": given.prefix_v[:, None]})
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
    lora, layer = (
        KINDS["lora"](given.a_k.shape[-1]).per_image(bank.gather(given.task)),
        torch.nn.Linear(4, 12),
    )
    assert_golden(lora.linear(0, "qkv", layer, given.x) - layer(given.x), expected["delta_qkv"])
    assert torch.equal(lora.linear(0, "fc1", layer, given.x), layer(given.x))


def test_golden_adapter():
    given, expected = case("hide_adapter")
    bank = bank_of(**{name: getattr(given, name) for name in ("w_down", "b_down", "w_up", "b_up")})
    adapter = KINDS["adapter"](2).per_image(bank.gather(given.task))
    assert_golden(adapter.branch(0, "attention", None, given.a), expected["y"])
    assert torch.equal(adapter.branch(0, "mlp", None, given.a), given.a)


def test_film_scales_and_shifts_after_each_norm():
    module = FiLM().draw(1, shaped(2)) | {
        "mlp_gamma": torch.tensor([[1.0, -1]]),
        "mlp_beta": torch.ones(1, 2),
    }
    film, tokens = FiLM(blocks=[3]).using(module), torch.tensor([[[2.0, 5]]])
    assert film.norm(3, "mlp", torch.nn.Identity(), tokens).tolist() == [[[5, 1]]]
    assert film.norm(3, "attention", torch.nn.Identity(), tokens).tolist() == [[[2, 5]]]


@pytest.mark.parametrize("kind", KINDS)
def test_fresh_modules_leave_the_feature_alone_but_a_zero_prefix_does_not(vit, kind):
    backbone, attachment = load_backbone(str(vit)), replace(KINDS[kind](3), blocks=[0, 5])
    module = attachment.fresh(backbone)
    if kind == "prompt":
        module = {name: 0 * tensor for name, tensor in module.items()}
    plain = backbone(probe_images(), Attachment())
    attached = backbone(probe_images(), attachment.using(module))
    assert torch.allclose(attached, plain, atol=1e-6) == (kind != "prompt")


def test_initial_values_take_the_rank_as_fan_in():
    torch.manual_seed(0)
    assert KINDS["lora"](4).draw(5, shaped(768))["a_k"].abs().max() == pytest.approx(0.5, abs=0.01)
    assert KINDS["adapter"](3).draw(5, shaped(768))["w_down"].std() == pytest.approx(
        1 / 3, abs=0.01
    )
    assert KINDS["prompt"](3).draw(5, shaped(768))["v"].abs().max() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("targets", [("q", "v"), ("qkv", "k"), ("proj", "fc1", "fc2")])
def test_a_low_rank_update_equals_the_changed_weights(vit, targets):
    torch.manual_seed(0)
    backbone, lora = load_backbone(str(vit)), LowRank(2, targets, scale=0.5, blocks=[1, 5])
    tensors = {name: torch.randn_like(x) / 4 for name, x in lora.fresh(backbone).items()}
    weights = {name: x.clone() for name, x in backbone.named_parameters()}
    for index, block in enumerate(lora.blocks):
        for x in targets:
            rows = slice(start := 32 * "qkv".index(x), start + 32) if len(x) == 1 else slice(None)
            layer = f"mlp.{x}" if "fc" in x else f"attn.{x if x == 'proj' else 'qkv'}"
            change = 0.5 * (tensors[f"a_{x}"] @ tensors[f"b_{x}"])[index].T
            weights[f"vit.blocks.{block}.{layer}.weight"][rows] += change
    found = backbone(probe_images(), lora.using(tensors))
    torch.testing.assert_close(
        found, backbone.with_weights(weights, probe_images()), atol=1e-4, rtol=0
    )
    assert not torch.allclose(found, backbone(probe_images()), atol=1e-2)


@pytest.mark.parametrize("rows", [slice(1), slice(-3, None)])
def test_an_adapter_before_the_norm_reads_the_rows_that_are_asked_for(vit, rows):
    backbone, adapter = load_backbone(str(vit)), Bottleneck(2, "mlp", "before_norm")
    attached = adapter.using({n: torch.randn_like(x) for n, x in adapter.fresh(backbone).items()})
    whole = backbone.tokens(probe_images(), attached)
    torch.testing.assert_close(
        backbone.tokens(probe_images(), attached, rows), whole[:, rows], atol=1e-4, rtol=0
    )


def test_mistaken_modules_are_refused(vit):
    with pytest.raises(UserError, match=r"targets is 'query', but must be one of q, k, v"):
        LowRank(2, ("query",))
    with pytest.raises(UserError, match="names block 6"):
        Bottleneck(2, blocks=[6]).fresh(load_backbone(str(vit)))
