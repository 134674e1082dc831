import pytest
import torch

from cl_lightning import CODAPrompt, load_method
from cl_lightning.contract.job import probe_images
from cl_lightning.methods.coda_prompt.components import (
    component_weights,
    compose,
    new_rows,
    orthogonality,
)
from tests.helpers import assert_golden, logged
from tests.prompt_helpers import batch_of, begun, case, gradients, on_golden_vit, train


def test_golden_layer(monkeypatch):
    given, expected = case("coda_layer")
    sizes = {"components_per_task": 2, "prompt_length": 4, "blocks": (0,)}
    model, _ = on_golden_vit(monkeypatch, CODAPrompt, tasks=given.task + 1, **sizes)
    for name, table in {"K": given.keys, "A": given.attention, "P": given.components}.items():
        for task in (0, 1):
            model.bank[task][name].copy_(table[2 * task : 2 * task + 2])
    model.set_stage(model.stages(model.tasks[1])[0])
    tables = model.tables()
    prefix = compose(component_weights(given.query, tables["A"], tables["K"]), tables["P"])
    penalty = given.ortho_weight * sum(map(orthogonality, tables.values()))
    (prefix["k"].sum() + 2 * prefix["v"].sum() + penalty).backward()

    assert_golden(prefix["k"][:, 0], expected["prefix_k"])
    assert_golden(prefix["v"][:, 0], expected["prefix_v"])
    assert_golden(penalty, expected["ortho_loss"])
    assert all(x.grad is None for x in model.bank[0].values())
    found = {name: x.grad[0] for name, x in model.bank[1].items()}
    assert_golden(found["K"], expected["grad_keys"][2:4])
    assert_golden(found["A"], expected["grad_attention"][2:4])
    assert_golden(found["P"].sum((1, 2)), expected["grad_components_row_sums"][2:4])


def test_golden_init():
    given, expected = case("coda_init")
    assert_golden(new_rows(given.old[None], given.draws[None])[0], expected["table"][2:4])


def test_untrained_rows_are_orthonormal_across_tasks(vit):
    model = CODAPrompt(str(vit))
    for tasks in (1, 2, 3):
        for table in begun(model, 1).tables().values():
            assert table.shape[1] == 10 * tasks
            assert orthogonality(table) < 1e-12


def test_weights_are_cosines_and_modes_agree(vit):
    model, images = begun(CODAPrompt(str(vit)), 2), probe_images()
    features, weights = model.prompted(images)
    assert -1 <= weights.min() < 0 < weights.max() <= 1
    scaled = component_weights(9 * model.query(images), model.tables()["A"], model.tables()["K"])
    torch.testing.assert_close(scaled, weights)
    assert torch.equal(model.train().features(images), features)


def test_the_current_rows_of_all_tables_learn_without_the_penalty(vit):
    found = gradients(begun(CODAPrompt(str(vit)), 2), batch_of(probe_images()[:2], [2, 3]))
    tables = {name: x for name, x in found.items() if name.startswith("bank")}
    assert tables.keys() == {f"bank.tasks.1.{name}" for name in "KAP"}
    assert all(x.flatten(2).any(2).all() for x in tables.values())


def test_the_penalty_counts_once_for_each_block_and_table(vit):
    model, batch = begun(CODAPrompt(str(vit)), 1), batch_of(probe_images()[:2], [0, 1])
    model.bank[0]["K"].mul_(2)
    plain = model.loss(batch, model.tasks[0])
    model.orthogonality_weight = 0.1
    extra = model.loss(batch, model.tasks[0]) - plain
    assert extra.tolist() == pytest.approx([0.1 * 5 * (10 * 3**2) / 10**2] * 2, abs=1e-5)


@pytest.mark.parametrize(
    ("sizes", "count"), [({}, 3_840_000), ({"components_per_task": 2, "prompt_length": 4}, 460_800)]
)
def test_parameters_after_ten_tasks_at_width_768(vit, sizes, count):
    tables = begun(CODAPrompt(str(vit), **sizes), 10).tables()
    assert sum(x.numel() for x in tables.values()) * 768 // 32 == count


def test_old_rows_stay_and_a_checkpoint_knows_its_task(vit, colours, tmp_path):
    _, snapshots, results = train(CODAPrompt, {"epochs": 3}, vit, colours, tmp_path / "run")
    own = {f"bank.tasks.2.{name}" for name in "KAP"}
    assert snapshots.changed(2, "train") == own | {"head.weights.2", "head.biases.2"}
    torch.testing.assert_close(
        snapshots.before[2, "train"]["bank.tasks.2.K"].norm(dim=2), torch.ones(5, 10)
    )
    assert load_method("run/task-002.ckpt").tables()["P"].shape == (5, 20, 8, 32)
    assert [x for _, _, x in logged("train/lr")] == pytest.approx(
        [1e-3, 1e-3, 7.126e-4] * 3, rel=1e-3
    )
    assert [sum(x) for x in results["diagnostics"]["prompt_usage"].values()] == pytest.approx(
        [100] * 3
    )
