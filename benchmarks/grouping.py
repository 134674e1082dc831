"""Times AdaPromptCL's grouping, with its default settings, on 50 synthetic task vectors."""

import time

import numpy as np

from cl_lightning import GroupRefinement
from cl_lightning.methods.adapromptcl.grouping import Grouping, assign, candidates, holding, refine

TASKS, WIDTH, RADIUS, GAMMA = 50, 768, 0.4, 1.5
#: For each stream: its sources, their distance from a common centre, and the noise on a task.
STREAMS = {
    "five distant sources": (5, 3.0, 0.4),
    "five sources in one neighbourhood": (5, 0.6, 0.3),
    "one neighbourhood of lone tasks": (TASKS, 0.72, 0.0),
}


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def stream(sources: int, spread: float, noise: float) -> np.ndarray:
    generator = np.random.default_rng(0)
    centre, *offsets = unit(generator.normal(size=(1 + sources, WIDTH)))
    centres = unit(centre + spread * np.array(offsets))[generator.permutation(TASKS) % sources]
    return unit(centres + noise * unit(generator.normal(size=(TASKS, WIDTH))))


def main() -> None:
    defaults = GroupRefinement()
    settings = defaults.orders, defaults.kmeans_runs, defaults.k_offsets
    for name, shape in STREAMS.items():
        vectors, state, seconds = stream(*shape), Grouping(), []
        for t in range(TASKS):
            s, start = vectors[: t + 1], time.perf_counter()
            state = assign(state, s, RADIUS, GAMMA)
            if (around := holding(state.neighbourhoods, t)) != holding(state.groups, t):
                state = refine(state, s, RADIUS, candidates(s, around, RADIUS, *settings, seed=t))
            seconds.append(time.perf_counter() - start)
        print(
            f"{name}: mean {np.mean(seconds):.1f} s a task, slowest {max(seconds):.1f} s; "
            f"{len(state.groups)} groups, {len(state.neighbourhoods)} neighbourhoods, "
            f"{len(state.groups) + len(state.reserved)} bank entries",
            flush=True,
        )


if __name__ == "__main__":
    main()
