"""MEAT's gates against the golden cases, and the invariants of masked attention."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cl_lightning.backbone.linear import Linear
from cl_lightning.core.recipe import Schedule
from cl_lightning.methods.meat import gates
from cl_lightning.nn.packed_masks import PackedMasks
from tests.helpers import assert_golden
from tests.task_helpers import case


def difference(pairs):
    return pairs[..., 0] - pairs[..., 1]


def probabilities(scores, mask):
    """Run the fused attention on queries, keys and values that make it return P for `scores`."""
    identity = torch.eye(scores.shape[-1]).expand_as(scores)
    return gates.masked_attention(scores * scores.shape[-1] ** 0.5, identity, identity, mask)


def test_masked_softmax_is_golden():
    given, expected = case("meat_masked_softmax")
    probs = probabilities(given.scores, given.mask.requires_grad_())
    (probs * given.upstream).sum().backward()
    assert_golden(probs, expected["probs"])
    assert_golden(given.mask.grad, expected["grad_mask"])
    assert_golden(probabilities(given.scores, given.mask.bool()), expected["probs"])
    torch.testing.assert_close(probs.sum(-1), torch.ones(1, 2, 5))


def test_a_dominant_dropped_key_does_not_leak():
    given, expected = case("meat_stabiliser")
    for mask in (given.mask, given.mask.bool()):
        assert_golden(probabilities(given.scores, mask), expected["probs"])


def attend(given, mask):
    weights = given.weights
    qkv = F.linear(given.x, weights["qkv.weight"], weights["qkv.bias"])
    heads = gates.masked_attention(*qkv.unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4), mask)
    return F.linear(heads.movedim(1, 2).flatten(2), weights["proj.weight"], weights["proj.bias"])


def test_attention_is_golden():
    given, expected = case("meat_attention_train")
    given.x.requires_grad_()
    mask = gates.sample(difference(given.logits.requires_grad_()), difference(given.gumbel))
    y = attend(given, mask)
    (y * given.upstream).sum().backward()
    assert mask.tolist() == expected["mask"]
    assert_golden(y, expected["y"])
    assert_golden(given.logits.grad, expected["grad_logits"])
    assert_golden(given.x.grad, expected["grad_x"])

    _, expected = case("meat_attention_eval")
    mask = gates.decide(difference(given.logits))
    assert mask.tolist() == expected["mask"]
    assert_golden(attend(given, mask[None]), expected["y"])


def test_ffn_is_golden():
    given, expected = case("meat_ffn")

    def ffn(masks):
        hidden = given.x
        for name in ("fc1", "fc2"):
            layer = Linear(*given.weights[f"{name}.weight"].shape[::-1])
            layer.load_state_dict({x: given.weights[f"{name}.{x}"] for x in ("weight", "bias")})
            output = gates.Masked({f"{name}_3": masks[name]}).linear(3, name, layer, hidden)
            hidden = F.gelu(output)
        return output

    logits = {x: getattr(given, f"logits_{x}").requires_grad_() for x in ("fc1", "fc2")}
    noise = {x: difference(getattr(given, f"gumbel_{x}")) for x in logits}
    y = ffn({x: gates.sample(difference(logits[x]), noise[x]) for x in logits})
    (y * given.upstream).sum().backward()
    assert_golden(y, expected["y"])
    for name, tensor in logits.items():
        assert_golden(tensor.grad, expected[f"grad_logits_{name}"])
    assert_golden(ffn({x: gates.decide(difference(logits[x])) for x in logits}), expected["y_eval"])


def test_drop_control_is_golden():
    given, expected = case("meat_drop_control")
    control = gates.drop_control(given.masks.requires_grad_(), given.keep_target)
    total = F.cross_entropy(given.logits, given.targets) + given.alpha * control
    total.backward()
    assert_golden(3 * control, expected["dc_sum"])
    assert_golden(total, expected["total"])
    assert_golden(given.masks.grad, expected["grad_masks"])


@pytest.mark.parametrize("blocks", [1, 5, 12])
def test_drop_control_does_not_scale_with_the_blocks(blocks):
    masks = torch.ones(blocks, 2, 10)
    assert 2 * gates.drop_control(masks, 0.9) == pytest.approx(0.02, abs=1e-6)
    masks[:, 0, :2] = 0  # The batch is averaged before squaring.
    assert gates.drop_control(masks, 0.9) == pytest.approx(0, abs=1e-9)


def test_the_schedule_is_golden():
    given, expected = case("meat_lr_schedule")
    schedule = partial(Schedule("cosine", given.warmup, min_lr=1e-5, lag=1).rate, given.epochs)
    assert [schedule(e, given.base) for e in range(30)] == pytest.approx(expected["lr"], rel=1e-5)


def test_one_stored_logit_moves_like_the_pair_under_adam():
    torch.manual_seed(0)
    pair, keep = nn.Parameter(torch.tensor([[4.0, -4]] * 6)), nn.Parameter(torch.full((6,), 4.0))
    optimizer = torch.optim.AdamW([pair, keep], lr=0.3, weight_decay=0)
    # Down to where Adam's ε matters, which would show a gradient of the wrong scale.
    upstream = torch.logspace(-6, 0, 6)
    for _ in range(30):
        optimizer.zero_grad()
        noise = gates.gumbel_gap((6,), "cpu")
        for gaps in (difference(pair), gates.gap(keep)):
            (gates.sample(gaps, noise) * upstream).sum().backward()
        optimizer.step()
    torch.testing.assert_close(torch.stack([keep, -keep], 1), pair)
    assert keep.min() < 0


def test_a_gate_is_open_as_often_as_gumbel_softmax_says():
    torch.manual_seed(0)
    gaps = torch.tensor([-1.0, 0.5, 2.2]).expand(40_000, 3)
    masks = gates.sample(gaps, gates.gumbel_gap((40_000, 3), "cpu"), tau=3)
    assert masks.unique().tolist() == [0, 1]
    torch.testing.assert_close(masks.mean(0), gaps[0].sigmoid(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.1), (torch.float16, 0.02)]
)
@pytest.mark.parametrize("rows", [7, 1])
def test_fused_attention_equals_the_formula(dtype, tolerance, rows):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 2, 7, 4)
    q, upstream = q[:, :, :rows], torch.randn(2, 2, rows, 4)
    # Two tokens lie ahead of the five patches, as with a register.
    mask = torch.tensor([[1.0, 0, 1, 0, 1], [0, 0, 0, 0, 0]], requires_grad=True)
    visible = torch.where(torch.eye(rows, 7).bool(), 1, F.pad(mask, (2, 0), value=1)[:, None, None])
    weights = visible * (q @ k.mT / 2).exp()
    explicit = weights / weights.sum(-1, keepdim=True) @ v
    fused = gates.masked_attention(q.to(dtype), k.to(dtype), v.to(dtype), mask).float()
    gradients = [torch.autograd.grad((x * upstream).sum(), mask)[0] for x in (fused, explicit)]
    torch.testing.assert_close(fused, explicit, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)
    assert gradients[0].all()


def test_a_dropped_token_is_seen_by_itself_alone():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 4, 4)
    mask = torch.tensor([[True, False, True]])
    before = gates.masked_attention(q, k, v, mask)
    k[:, :, 2] += 1
    v[:, :, 2] += 1
    changed = (gates.masked_attention(q, k, v, mask) != before).any(-1).any(1)[0]
    assert changed.tolist() == [False, False, True, False]


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), max_size=4), st.integers(0, 99))
def test_packing_takes_a_bit_a_gate_and_loses_nothing(shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    masks = {str(i): torch.rand(x, generator=generator) < 0.5 for i, x in enumerate(shapes)}
    packed = PackedMasks({name: mask.shape for name, mask in masks.items()})
    packed.store(masks)
    assert len(packed.bits) == -(-sum(x.numel() for x in masks.values()) // 8)
    torch.testing.assert_close(packed.masks(), masks)
