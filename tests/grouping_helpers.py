"""AdaPromptCL's golden cases, its grouping as a walk, and settings that suit the tiny ViT."""

import json

import numpy as np

import cl_lightning as cl
from cl_lightning.methods.adapromptcl import grouping
from cl_lightning.methods.adapromptcl.grouping import Grouping, holding
from tests.helpers import ROOT

GROUPING_CASES = {
    x["name"]: x for x in json.loads((ROOT / "tests/golden/adapromptcl.json").read_text())["cases"]
}
ADAPROMPT = {
    "radius": 0.1,
    "prompt_length": 2,
    "warmup_epochs": 2,
    "epochs": 3,
    "group_epochs": 1,
    "head_epochs": 2,
    "lr": 0.2,
    "head_lr": 0.02,
    "callbacks": {"refinement": cl.GroupRefinement(kmeans_runs=3)},
}


def unit(vectors):
    vectors = np.array(vectors, dtype=float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def walk(s, limit=0.4, refining=True, orders=1000, runs=100, k_offsets=(1, 2)):
    """Yield the grouping after greedy assignment and after refinement, for each task."""
    state = Grouping()
    for t in range(len(s)):
        state = greedy = grouping.assign(state, s[: t + 1], limit, 1.5)
        around = holding(state.neighbourhoods, t)
        if refining and around != holding(state.groups, t):
            found = grouping.candidates(s[: t + 1], around, limit, orders, runs, k_offsets, seed=t)
            state = grouping.refine(state, s[: t + 1], limit, found)
        yield greedy, state
