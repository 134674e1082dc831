import pytest
import torch
from hypothesis import given as given_any
from hypothesis import strategies as st

from cl_lightning import L2P
from cl_lightning.contract.job import probe_images
from cl_lightning.methods.l2p import batch_vote
from cl_lightning.nn.routing.keys import cosines, key_loss
from tests.helpers import assert_golden
from tests.prompt_helpers import batch_of, begun, case, gradients, on_golden_vit, train


@pytest.mark.parametrize("mode", ["per_sample", "batch_vote"])
def test_golden_selection(mode):
    given, outputs = case("l2p_selection")
    similarity = cosines(given.query, given.keys.requires_grad_())
    chosen = similarity.topk(given.top_k).indices
    if mode == "batch_vote":
        chosen = batch_vote(chosen, 6)
    loss = given.weight * key_loss(similarity, chosen).mean()
    loss.backward()
    assert_golden(similarity, outputs["cosine"])
    assert chosen.tolist() == outputs[mode]["index"]
    assert_golden(given.pool[chosen].flatten(1, 2), outputs[mode]["tokens"])
    assert_golden(loss, outputs[mode]["key_loss"])
    assert_golden(given.keys.grad, outputs[mode]["grad_keys"])


@pytest.mark.parametrize(
    ("readout", "name"), [("prompts", "feature"), ("class_token", "feature_hide_variant")]
)
def test_golden_forward(monkeypatch, readout, name):
    given, expected = case("l2p_forward")
    sizes = {"pool_size": 4, "prompt_length": 2, "top_k": 2}
    model, images = on_golden_vit(monkeypatch, L2P, readout=readout, **sizes)
    model.prompts[0].copy_(given.pool)
    model.keys[0].copy_(given.keys)
    assert_golden(model.query(images), case("tiny_vit")[1]["query"])
    assert model.select(images)[1].tolist() == expected["index"]
    assert_golden(model.features(images), expected[name])


def test_sizes_of_the_default_recipe(vit):
    model, lengths = begun(L2P(str(vit)), 3), []
    assert sum(x.numel() for x in (*model.prompts, *model.keys)) * 768 // 32 == 46_080
    model.backbone.vit.blocks[5].norm1.register_forward_hook(
        lambda *x: lengths.append(x[2].shape[1])
    )
    model(probe_images())
    assert lengths == [1 + 16, 1 + 5 * 5 + 16]


def test_picks_are_distinct_and_ignore_scale_and_order(vit):
    torch.manual_seed(0)
    model, images = begun(L2P(str(vit)), 1), probe_images()
    similarity, chosen = model.select(images)
    assert all(len(set(row)) == 5 for row in chosen.tolist())
    torch.testing.assert_close(model.prompted(images, chosen.flip(1)), model.features(images))
    model.keys[0].mul_(torch.arange(1, 11)[:, None])
    assert torch.equal(model.select(images)[1], chosen)
    torch.testing.assert_close(cosines(7 * model.query(images), model.keys[0]), similarity)


@pytest.mark.parametrize("weight", [0.1, 0.0])
@pytest.mark.parametrize("selection", ["batch_vote", "per_image"])
def test_only_picked_prompts_and_keys_get_gradient(vit, selection, weight):
    torch.manual_seed(0)
    model = begun(L2P(str(vit), top_k=2, key_weight=weight, train_selection=selection), 1)
    images = probe_images()[:4]
    _, chosen = model.select(images)
    assert len(chosen.unique()) > 2
    picked = (batch_vote(chosen, 10) if selection == "batch_vote" else chosen).unique().tolist()
    found = gradients(model, batch_of(images, [0, 1, 0, 1]))
    assert found["prompts.0"].flatten(1).any(1).nonzero()[:, 0].tolist() == picked
    assert found["keys.0"].any(1).nonzero()[:, 0].tolist() == (picked if weight else [])


@given_any(st.integers(0, 99), st.integers(1, 6))
def test_the_key_term_is_bounded_and_a_step_on_it_raises_the_cosines(seed, top_k):
    torch.manual_seed(seed)
    queries, keys = torch.randn(5, 4), torch.randn(6, 4, requires_grad=True)
    chosen = cosines(queries, keys).topk(top_k).indices
    loss = key_loss(cosines(queries, keys), chosen)
    assert (loss.abs() <= top_k).all()
    loss.mean().backward()
    assert key_loss(cosines(queries, keys - 0.01 * keys.grad), chosen).mean() < loss.mean()
    assert batch_vote(chosen[:1], 6).tolist() == [sorted(chosen[0].tolist())]


def test_task_slots_grow_from_copies_and_leave_old_ones_frozen(vit, colours, tmp_path):
    arguments = {"train_selection": "task_slots", "top_k": 2, "epochs": 1}
    _, snapshots, results = train(L2P, arguments, vit, colours, tmp_path / "run")
    start = snapshots.before[2, "train"]
    assert torch.equal(start["prompts.2"], start["prompts.1"])
    assert not torch.equal(start["keys.2"], start["keys.1"])
    assert snapshots.changed(2, "train") == {
        "prompts.2",
        "keys.2",
        "head.weights.2",
        "head.biases.2",
    }
    table = results["diagnostics"]["prompt_usage"]
    assert [(len(row), round(sum(row))) for row in table.values()] == [(6, 200)] * 3
