import math

import pytest
import torch
from hypothesis import given as given_any
from hypothesis import strategies as st

from cl_lightning.core.recipe import Schedule
from cl_lightning.methods.hide_prompt.router import Router
from cl_lightning.methods.hide_prompt.within_task import (
    contrastive_loss,
    ensemble,
    grouped_contrastive_loss,
)
from cl_lightning.metrics.accuracy import AccuracyMatrix, mean
from cl_lightning.nn.routing.diagnostics import entropy, task_entropy
from tests.helpers import assert_golden
from tests.prompt_helpers import CASES, case


def test_golden_ensemble():
    given, expected = case("hide_ensemble")
    prompts = given.prompts.requires_grad_()
    mixed = ensemble(prompts[: given.task + 1], given.alpha)
    mixed.sum().backward()
    assert_golden(mixed, expected["effective"])
    assert_golden(prompts.grad.flatten(1).amax(1), expected["grad_per_task"])
    assert torch.equal(ensemble(prompts[:1], 0.1), prompts[0])


@pytest.mark.parametrize(
    ("name", "count"), {"no_anchors": 0, "one_per_class": 1, "two_per_class": 2}.items()
)
def test_golden_contrastive(name, count):
    given, expected = case("hide_contrastive")
    features, centroids = given.features.requires_grad_(), given.centroids.requires_grad_()
    loss = given.weight * contrastive_loss(features, centroids[:, :count].flatten(0, 1), given.tau)
    loss.backward()
    assert_golden(loss, expected[name]["loss"])
    assert_golden(features.grad, expected[name]["grad_features"])
    assert centroids.grad is None


@given_any(st.integers(0, 99), st.integers(1, 6), st.integers(0, 4), st.sampled_from([0.1, 1, 30]))
def test_contrastive_loss_is_not_negative_and_ignores_order(seed, rows, anchors, scale):
    torch.manual_seed(seed)
    features, anchors = scale * torch.randn(rows, 5), scale * torch.randn(anchors, 5)
    loss = contrastive_loss(features, anchors, 0.8)
    assert loss >= 0
    torch.testing.assert_close(contrastive_loss(features.flip(0), anchors.flip(0), 0.8), loss)
    assert contrastive_loss(features[:1], anchors[:0], 0.8) == 0
    with torch.autocast("cpu"):
        assert contrastive_loss(features, anchors, 0.8) == loss


def test_contrast_groups_are_the_same_on_one_rank_and_on_two():
    torch.manual_seed(0)
    features, anchors = torch.randn(12, 4), torch.randn(2, 4)
    alone = grouped_contrastive_loss(features, anchors, 0.8, size=3)
    assert alone[5] == contrastive_loss(features[[1, 5, 9]], anchors, 0.8)
    for rank in (0, 1):
        share = grouped_contrastive_loss(features[rank::2], anchors, 0.8, size=3)
        assert torch.equal(share, alone[rank::2])
    assert len(grouped_contrastive_loss(features[:7], anchors, 0.8, size=3)) == 7


def test_entropies_worked_by_hand():
    logits, label = torch.tensor([[1.0, 3, 2, 2]]).log(), torch.tensor([1])
    assert entropy(logits, label, [0, 1]).item() == pytest.approx(math.log(4 / 3))
    assert entropy(logits, label).item() == pytest.approx(math.log(8 / 3))
    assert task_entropy(logits, [0, 1]).item() == pytest.approx(math.log(2))


@given_any(st.integers(0, 99))
def test_h_tap_is_never_below_h_wtp(seed):
    torch.manual_seed(seed)
    logits, labels = 10 * torch.randn(20, 6), torch.randint(2, 4, (20,))
    assert (entropy(logits, labels) >= entropy(logits, labels, [2, 3]) - 1e-6).all()


def test_golden_router():
    given, expected = case("hide_tii_head")
    router = Router(4, "mlp")
    router.head.add_rows(range(6))
    values = [getattr(given, name) for name in ["w1", "b1", "w2", "b2", "ln_w", "ln_b", "wc", "bc"]]
    router.load_state_dict(dict(zip(router.state_dict(), values, strict=True)))
    assert_golden(router(given.u), expected["logits"])


def test_the_deep_and_the_linear_router():
    shapes = [list(x.shape) for x in Router(4, "deep").branch.parameters()]
    assert shapes == [[16, 4], [16], [16, 16], [16], [16], [16], [4, 16], [4]]
    assert list(Router(4, "none").parameters()) == []


@pytest.mark.parametrize(
    ("name", "schedule"),
    {
        "step": Schedule("step", milestones=(3, 6), lag=1),
        "cosine": Schedule("cosine", min_lr=1e-5, lag=1),
        "cosine_warmup2": Schedule("cosine", 2, min_lr=1e-5, lag=1),
        "coda": Schedule("quarter_cosine", lag=1),
    }.items(),
)
def test_golden_schedules(name, schedule):
    rates = [schedule.rate(8, epoch, 0.01) for epoch in range(8)]
    assert rates == pytest.approx(CASES["schedules"]["outputs"][name], rel=1e-6)


def test_the_other_schedules():
    assert (
        Schedule("quarter_cosine", lag=1).rate(1, 0, 0.01) == Schedule().rate(50, 49, 0.01) == 0.01
    )
    for shape, rates in {
        "cosine": [2, 1.5, 0],
        "linear": [2, 4 / 3, 0],
        "step": [2, 2, 0.2],
    }.items():
        assert [Schedule(shape).rate(30, e, 2) for e in (0, 10, 30)] == pytest.approx(rates)


def test_golden_metrics_apart_from_forgetting():
    rows, expected = CASES["metrics"]["inputs"]["accuracy"], CASES["metrics"]["outputs"]
    matrix = AccuracyMatrix([[(int(x), 100) for x in row] for row in rows])
    assert [mean(row) for row in matrix.rows] == pytest.approx(expected["average"], abs=1e-4)
    assert matrix.backward_transfer == expected["backward"]
    # The authors' maximum includes the last row, which hides the 3 points that set 2 gained.
    assert (matrix.forgetting, expected["forgetting"]) == (1.5, 3.0)
