import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_lightning import RunError
from cl_lightning.methods.evoprompt import fusion, transport
from tests.helpers import GOLDEN, assert_golden

seeds = st.integers(0, 1000)


def random_nodes(hidden=5, outputs=24):
    return fusion.Nodes(
        torch.randn(hidden, 12),
        torch.randn(outputs, hidden),
        torch.rand(hidden),
        torch.rand(outputs),
    )


@pytest.mark.parametrize("block", [0, 1])
def test_golden_maps_and_alignment(block):
    inputs, expected = GOLDEN["fusion"]["inputs"], GOLDEN["fusion"]["outputs"]
    working, reference = (
        fusion.Nodes(*(torch.tensor(x[block]) for name in names for x in inputs[name].values()))
        for names in (("working", "task_attribution"), ("reference", "global_attribution"))
    )
    key_map = fusion.transport_map(working.keys, working.keys, reference.keys)
    assert_golden(key_map, expected["T_K"][block])
    value_map = fusion.transport_map(working.values @ key_map, working.values, reference.values)
    assert_golden(value_map, expected["T_V"][block])
    wanted = [*expected["aligned"].values(), *expected["aligned_attribution"].values()]
    for tensor, golden in zip(fusion.align(working, reference), wanted, strict=True):
        assert_golden(tensor, golden[block])


@given(seed=seeds, size=st.integers(1, 60))
def test_a_map_is_a_sparse_mixture(seed, size):
    torch.manual_seed(seed)
    rows, reference = torch.randn(2, size, 6)
    transport = fusion.transport_map(rows, rows, reference)
    assert (transport >= 0).all()
    assert (transport.sum(0) - 1).abs().max() < 1e-2
    assert transport.count_nonzero() <= 2 * size - 1


@given(seed=seeds)
def test_alignment_undoes_a_permutation_of_hidden_nodes(seed):
    torch.manual_seed(seed)
    reference, order = random_nodes(), torch.randperm(5)
    working = random_nodes()._replace(keys=reference.keys[order], values=reference.values[:, order])
    aligned = fusion.align(working, reference)
    for result in (aligned, fusion.fuse(aligned, reference, 0.5)):
        torch.testing.assert_close(result[:2], reference[:2], rtol=1e-2, atol=1e-5)


@given(seed=seeds, alpha=st.floats(0, 1))
def test_each_row_moves_by_one_weight_between_0_and_1(seed, alpha):
    torch.manual_seed(seed)
    reference = random_nodes()
    working = random_nodes()._replace(keys=reference.keys + 1, values=reference.values + 1)
    fused = fusion.fuse(working, reference, alpha)
    for weights in (fused.keys - reference.keys, fused.values - reference.values):
        assert weights.min() >= -1e-5
        assert weights.max() <= 1 + 1e-5
        assert (weights - weights[:, :1]).abs().max() < 1e-5


def test_weights_follow_the_slides_for_any_alpha():
    weights = fusion.fusion_weights(torch.tensor([0.0, 2, 4]), torch.tensor([3.0, 2, 1]), 0.2)
    assert weights.tolist() == pytest.approx([0.0, 0.2, 1.0])


def test_a_plan_that_is_not_optimal_is_an_error(monkeypatch):
    monkeypatch.setattr(transport, "MAX_ITERATIONS", 3)
    torch.manual_seed(0)
    with pytest.raises(RunError, match="Optimal transport"):
        fusion.align(random_nodes(), random_nodes())
