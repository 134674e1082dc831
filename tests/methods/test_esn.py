from pathlib import Path
from unittest import mock

import pytest
import torch

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.contract.probes import ParameterWatch
from cl_lightning.methods.esn import energy
from tests.helpers import assert_golden
from tests.method_helpers import GivenBoundary, task
from tests.task_helpers import case, fit

BRIEF = {"epochs": 1, "prompt_length": 1}


def test_the_head_is_golden():
    given, expected = case("esn_head")
    block = energy.ClassAttentionBlock(4, given.heads)
    classifier = [given.weights.pop(f"classifier.{x}") for x in ("weight", "bias")]
    block.load_state_dict(given.weights)
    logits = torch.nn.functional.linear(block(given.task_token, given.tokens), *classifier)
    assert_golden(logits, expected["logits"])
    assert sum(x.numel() for x in energy.ClassAttentionBlock(768, 12).parameters()) == 2_956_416


@pytest.mark.parametrize("form", ["paper", "released"])
def test_the_loss_is_golden(form):
    given, expected = case("esn_loss")
    logits = given.logits.requires_grad_()
    loss = energy.anchored_loss(logits, given.labels, given.anchor, given.weight, form).mean()
    loss.backward()
    assert_golden(loss, expected[f"total_{form}"])
    assert_golden(logits.grad, expected[f"grad_{form}"])


def test_the_anchor_pins_the_level_that_cross_entropy_ignores():
    logits, labels = torch.randn(4, 3), torch.tensor([0, 1, 2, 0])
    plain = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    at_ten = logits - logits.logsumexp(1, keepdim=True) + 10
    for shift in (0, 2):
        loss = energy.anchored_loss(at_ten + shift, labels, -10, 0.1, "paper")
        torch.testing.assert_close(loss, plain + 0.1 * shift**2)
    assert torch.equal(energy.energy(logits, "released"), energy.energy(-logits, "paper"))


def test_confidence_lies_just_above_the_largest_logit():
    logits, temperatures = torch.randn(9, 5).bfloat16(), torch.tensor([0.001, 0.5, 1])
    above = energy.confidence(logits, temperatures) - logits.float().amax(1, keepdim=True)
    assert ((above >= -1e-5) & (above <= temperatures * torch.tensor(5.0).log() + 1e-5)).all()


@pytest.mark.parametrize("name", ["esn_voting_ties", "esn_voting_majority"])
def test_voting_is_golden(vit, name):
    given, expected = case(name)
    method = cl.ESN(str(vit), temperatures=given.candidates.tolist())
    # The inputs are the heads' logits themselves.
    method.all_logits = lambda logits: logits.unbind(1)[: len(method.tasks)]
    for index, logits in enumerate(given.train_logits):
        method.begin_task(new := task(index, range(3 * index, 3 * index + 3)))
        method.on_task_end(GivenBoundary(new, logits, torch.zeros(len(logits))))
        pool = method.diagnostics()["temperature_pool"]
        assert pool == sorted(set(expected["temperatures"][: index + 1]))
    trace = method.trace(given.test_logits)
    assert trace["routes"].tolist() == expected["task"]
    assert trace["logits"].argmax(1).tolist() == expected["prediction"]


def test_the_winners_classes_are_predicted_after_one_backbone_pass(vit):
    method = cl.ESN(str(vit))
    for index, classes in enumerate([[0, 1, 2], [3], [4, 5]]):
        method.begin_task(task(index, classes))
    with mock.patch.object(method.backbone, "_run", wraps=method.backbone._run) as run:
        trace = method.trace(probe_images())
    assert run.call_count == 1
    for logits, route in zip(trace["logits"], trace["routes"], strict=True):
        assert tuple(logits.isfinite().nonzero().flatten().tolist()) == method.tasks[route].classes


@pytest.mark.parametrize(
    ("arguments", "apart"),
    [({}, True), ({"freeze_prompt": False}, False), ({"shared_block": True}, False)],
)
def test_a_task_trains_its_own_head_only(vit, colours, arguments, apart):
    watch, images = ParameterWatch(), probe_images()
    last, _ = fit(cl.ESN, BRIEF | arguments, vit, colours, Path("run"), [watch])
    first = cl.load_method("run/task-001.ckpt")
    assert {"prompt", "task_tokens.0"} <= watch.stages[0][1]
    assert all(".2" in name for name in watch.stages[2][1]) == apart
    assert torch.equal(first.all_logits(images)[0], last.all_logits(images)[0]) == apart
    assert torch.equal(first(images), first.all_logits(images)[0])
    assert torch.equal(cl.load_method("run")(images), last(images))
