import pytest
import torch

from cl_lightning import PromptFusion
from tests.evoprompt_helpers import golden_method, set_head, set_memory, tensors
from tests.helpers import GOLDEN, assert_golden
from tests.method_helpers import GivenBoundary, task

TASKS = [task(0, [0, 1]), task(1, [2, 3]), task(2, [4, 5])]


def attribute(monkeypatch, labels=None, tasks=TASKS, **options):
    """End a first task on the golden images. Return the model, its callback and the boundary."""
    callback = PromptFusion(**options)
    model = golden_method(monkeypatch, tasks, callbacks={"fusion": callback})
    set_head(model, *tensors("prompted_forward", "head_weight", "head_bias"))
    images, golden_labels = tensors("prompted_forward", "images", "labels")
    boundary = GivenBoundary(tasks[0], images, golden_labels if labels is None else labels)
    callback.on_task_start(model, boundary)
    callback.on_task_end(model, boundary)
    return model, callback, boundary


@pytest.mark.parametrize("choice", ["released", "inference"])
def test_golden_attribution_becomes_g_and_the_first_task_keeps_its_memory(monkeypatch, choice):
    model, callback, boundary = attribute(monkeypatch, attribution_filter=choice)
    expected = GOLDEN["attribution"]["outputs"]
    kept = model(boundary.inputs).argmax(1) == boundary.labels
    assert kept.int().tolist() == expected["kept"]
    assert boundary.logged == {"fusion/attribution_share": 0.5}
    assert_golden(callback.key_attribution, expected["hidden"])
    assert_golden(callback.value_attribution, expected["output"])
    keys, values = tensors("memory_forward", "K", "V")
    assert torch.equal(model.memory.keys, keys)
    assert torch.equal(model.memory.values, values)


def test_the_filters_differ_when_classes_have_several_rows(monkeypatch):
    domains = [task(index, [0, 1], "domain") for index in range(3)]
    logits = torch.tensor(GOLDEN["prompted_forward"]["outputs"]["logits"])
    labels = logits.unflatten(1, (3, 2)).mean(1).argmax(1)
    raw_share = (logits.argmax(1) == labels).float().mean().item()
    assert raw_share < 1
    for choice, share in {"inference": 1.0, "released": raw_share}.items():
        *_, boundary = attribute(monkeypatch, labels, domains, attribution_filter=choice)
        assert boundary.logged == {"fusion/attribution_share": share}


def test_with_no_correct_image_all_are_used_with_a_warning(monkeypatch, caplog):
    logits = torch.tensor(GOLDEN["prompted_forward"]["outputs"]["logits"])
    model, callback, boundary = attribute(monkeypatch, logits.argmin(1))
    assert "attribution uses them all" in caplog.text
    hidden, _ = model.memory.activations(model.query(boundary.inputs))
    torch.testing.assert_close(callback.key_attribution, hidden.mean(0))
    _, unfiltered, _ = attribute(monkeypatch, attribution_filter="all")
    assert torch.equal(unfiltered.value_attribution, callback.value_attribution)


@pytest.mark.parametrize(
    "case", ["fusion", "fusion_no_align", "fusion_no_attribution", "fusion_plain_average"]
)
def test_golden_fusion(monkeypatch, case):
    inputs, expected = GOLDEN["fusion"]["inputs"], GOLDEN[case]["outputs"]
    switches = {k: v for k, v in GOLDEN[case]["inputs"].items() if k in ("align", "attribution")}
    callback = PromptFusion(alpha=inputs["alpha"], **switches)
    model = golden_method(monkeypatch, TASKS[:2], callbacks={"fusion": callback})
    boundary = GivenBoundary(TASKS[1])
    set_memory(model, *inputs["reference"].values())
    callback.on_task_start(model, boundary)
    set_memory(model, *inputs["working"].values())
    if callback.attribution:
        callback._task_attribution = lambda *_: [
            *map(torch.tensor, inputs["task_attribution"].values())
        ]
        callback.key_attribution.copy_(torch.tensor(inputs["global_attribution"]["hidden"]))
        callback.value_attribution.copy_(torch.tensor(inputs["global_attribution"]["output"]))
    callback.on_task_end(model, boundary)
    assert_golden(model.memory.keys, expected["fused"]["K"])
    assert_golden(model.memory.values, expected["fused"]["V"])
    if callback.attribution:
        assert_golden(callback.key_attribution, expected["global_attribution"]["hidden"])
        assert_golden(callback.value_attribution, expected["global_attribution"]["output"])
