import pytest
import torch

from cl_lightning import DualPrompt, SPromptPlusPlus, load_method
from cl_lightning.contract.job import probe_images
from tests.helpers import assert_golden
from tests.prompt_helpers import ROUTED, batch_of, begun, case, gradients, on_golden_vit, train


@pytest.fixture(scope="module")
def runs(vit, colours, tmp_path_factory):
    """Three trained methods with their snapshots, results and folders."""
    no_general = {"general_blocks": [], "expert_blocks": [0, 1, 2, 3, 4], "expert_length": 20}
    wanted = {
        "dual": (DualPrompt, {}),
        "s": (SPromptPlusPlus, {}),
        "bare": (DualPrompt, no_general),
    }
    folder = tmp_path_factory.mktemp("routed")
    return {
        name: (*train(method, ROUTED | more, vit, colours, folder / name), folder / name)
        for name, (method, more) in wanted.items()
    }


def test_golden_task_key(monkeypatch, vit):
    given, expected = case("task_key")
    model = begun(DualPrompt(str(vit), key_weight=given.weight), 3)
    model.keys = torch.nn.ParameterList(given.keys.unbind())
    monkeypatch.setattr(model, "query", lambda queries: queries)
    loss = model.key_loss(given.query, model.tasks[given.task]).mean()
    assert_golden(loss, expected["key_loss"])
    found = torch.autograd.grad(loss, list(model.keys), materialize_grads=True)
    assert_golden(torch.stack(found), expected["grad_keys"])
    assert model.route(given.query).tolist() == expected["test_index"]


def test_golden_forward_with_two_routes_in_one_batch(monkeypatch):
    given, expected = case("dualprompt_forward")
    sizes = {"general_blocks": (0,), "general_length": 1, "expert_blocks": (1,), "expert_length": 2}
    model, images = on_golden_vit(monkeypatch, DualPrompt, tasks=2, **sizes)
    for module, values in zip(
        (model.general, *model.task_modules.tasks), (given.g, *given.e), strict=True
    ):
        module["k"].copy_(values[:, 0])
        module["v"].copy_(values[:, 1])
    assert_golden(model.routed_features(images, given.task), expected["feature"])
    for query, route in zip(model.query(images), given.task, strict=True):
        model.keys[route].copy_(query)
    assert model.trace(images)["routes"].tolist() == given.task.tolist()
    assert_golden(model.features(images), expected["feature"])


@pytest.mark.parametrize(("name", "shared"), [("dual", {"general.k", "general.v"}), ("s", set())])
def test_a_task_starts_from_a_copy_and_changes_only_its_own(runs, name, shared):
    snapshots = runs[name][1]
    start = snapshots.before[2, "train"]
    for part in "kv":
        assert torch.equal(*(start[f"task_modules.tasks.{task}.{part}"] for task in (1, 2)))
    assert not torch.equal(start["keys.2"], start["keys.1"])
    own = {"task_modules.tasks.2.k", "task_modules.tasks.2.v", "keys.2"}
    assert snapshots.changed(2, "train") == shared | own | {"head.weights.2", "head.biases.2"}


def test_keys_learn_from_the_key_term_alone_and_prompts_not_at_all(vit):
    model, batch = begun(DualPrompt(str(vit)), 2), batch_of(probe_images()[:2], [2, 3])
    once = gradients(model, batch)
    model.key_weight = 2
    for name, gradient in gradients(model, batch).items():
        assert gradient.any()
        torch.testing.assert_close(gradient, once[name] * (2 if name == "keys.1" else 1))


def test_prefixes_reach_their_blocks_only_and_add_no_token(vit, monkeypatch):
    model, rows = begun(DualPrompt(str(vit), general_length=2), 1), []
    attend = torch.nn.functional.scaled_dot_product_attention

    def counting(queries, keys, *rest):
        rows.append(keys.shape[2])
        return attend(queries, keys, *rest)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", counting)
    model.task_features(probe_images(), model.tasks[0])
    assert rows == [19, 19, 22, 22, 22, 17]


@pytest.mark.parametrize(("method", "count"), [(DualPrompt, 253_440), (SPromptPlusPlus, 1_543_680)])
def test_parameters_after_ten_tasks_at_width_768(vit, method, count):
    state = begun(method(str(vit)), 10).learned_state()
    assert sum(x.numel() for key, x in state.items() if "head" not in key) * 768 // 32 == count


def test_s_prompt_is_dualprompt_without_the_general_prompt(runs):
    states = [runs[name][0].learned_state() for name in ("s", "bare")]
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_s_prompt_never_forgets_given_the_task(runs):
    model, _, results, folder = runs["s"]
    early, task, images = load_method(folder / "task-001.ckpt"), model.tasks[0], probe_images()
    assert torch.equal(model.task_features(images, task), early.task_features(images, task))
    torch.testing.assert_close(model.predict(images, task)[:, :2], early.predict(images, task))
    assert results["diagnostics_per_task"][0]["routing_accuracy"] == 100
    assert "h_tii" not in results["diagnostics"]
