"""AdaPromptCL's grouping, against the golden streams and on random ones."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_lightning.methods.adapromptcl import grouping
from cl_lightning.methods.adapromptcl.group_bank import representation
from cl_lightning.methods.adapromptcl.grouping import Grouping, holding, ordered
from tests.grouping_helpers import GROUPING_CASES as CASES
from tests.grouping_helpers import unit, walk


def test_representation_is_golden():
    case = CASES["representation"]
    actual = representation(torch.tensor(case["prompt"]))
    torch.testing.assert_close(actual, torch.tensor(case["s"]), atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, x in CASES.items() if x["kind"] == "stream"])
def test_streams_are_golden(name):
    case = CASES[name]
    s = unit(case["vectors"])
    steps = walk(s, k_offsets=case.get("k_offsets", (1, 2)))
    for (_, state), expected in zip(steps, case["steps"], strict=True):
        for key in ("groups", "neighbourhoods", "trained"):
            assert getattr(state, key) == ordered(expected[key]), key
        assert grouping.main_epochs(state, 50, 5) == expected["epochs"]
    *_, (_, greedy_only) = walk(s, refining=False)
    assert greedy_only.groups == ordered(case["no_refine_final_groups"])
    assert greedy_only.reserved == ()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.floats(0.15, 0.6))
def test_invariants_hold_on_random_streams(seed, limit):
    s = unit(np.random.default_rng(seed).normal(size=(8, 4)) + np.array([1.5, 0, 0, 0]))
    before = Grouping()
    for t, (greedy, state) in enumerate(walk(s, limit, orders=24, runs=1)):
        for partition in (state.groups, state.neighbourhoods):
            assert sorted(task for tasks in partition for task in tasks) == list(range(t + 1))
        for group in state.groups:
            assert grouping.radius(s, group) <= limit + 1e-12
            assert set(group) <= set(holding(state.neighbourhoods, group[0]))
            assert group in (*before.groups, *before.reserved, *state.trained)
        assert len(greedy.groups) - len(before.groups) in (0, 1)
        assert state.groups == greedy.groups or len(state.groups) < len(greedy.groups)
        around = holding(state.neighbourhoods, t)
        assert all(set(x) <= set(around) for x in {*state.groups} ^ {*greedy.groups})
        assert holding(state.groups, t) in state.trained
        for tasks in state.trained:
            assert t in tasks
            assert grouping.without(tasks, t) in (*before.groups, *before.reserved, ())
        assert not {*state.groups} & {*state.reserved}
        before = state


def test_the_radius_spans_one_group_to_one_for_each_distinct_vector():
    s = unit(np.random.default_rng(0).normal(size=(4, 6)))[[0, 1, 2, 0, 3, 1]]
    *_, (_, wide) = walk(s, limit=1)
    assert (wide.groups, wide.reserved) == (((0, 1, 2, 3, 4, 5),), ())
    *_, (_, narrow) = walk(s, limit=1e-6)
    assert narrow.groups == ((0, 3), (1, 5), (2,), (4,))


def test_only_the_nearest_set_is_tried():
    # The large group would absorb task 5, but the lone task 4 is nearer, and too far to merge.
    s = unit([[1, 0]] * 4 + [[-0.1, 1], [0.62, 0.78]])
    assert grouping.radius(s, (0, 1, 2, 3, 5)) < 0.36 < grouping.radius(s, (4, 5))
    assert grouping.pick(s, 5, ((0, 1, 2, 3), (4,)), 0.36) == ()


def test_a_neighbourhood_that_is_one_group_forgets_its_reserved_sets():
    before = Grouping(((0, 1), (2,), (3,)), ((0, 1), (2, 3)), reserved=((0,), (1,), (2, 3)))
    s = unit([[1, 0, 0], [1, 0.1, 0], [0, 1, 0], [0, 1, 1], [1, 0, 0.1]])
    assert grouping.assign(before, s, 0.2, 1.5).reserved == ((2, 3),)


def test_simulation_is_greedy_assignment_and_one_move():
    s = unit(np.random.default_rng(3).normal(size=(5, 3)) + np.array([1, 0, 0]))
    seen = Counter()
    for order in permutations(range(5)):
        sets = ()
        for task in order:
            joined = grouping.pick(s, task, sets, 0.45)
            sets = ordered({*sets, (*joined, task)} - {joined})
        centroids = np.array([s[list(x)].mean(0) for x in sets])
        nearest = np.linalg.norm(s[:, None] - centroids, axis=2).argmin(1)
        expected = ordered(np.flatnonzero(nearest == k).tolist() for k in set(nearest))
        assert grouping.simulate(s, order, 0.45) == expected
        seen[expected] += 1
    assert len(seen) > 1
