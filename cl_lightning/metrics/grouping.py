"""How well a method's groups of tasks match where the tasks came from."""

from collections.abc import Sequence


def grouping_scores(groups: Sequence[int], origins: Sequence[str | None]) -> dict[str, float]:
    """Compare each task's group with its origin. With origins missing, only count the groups."""
    from sklearn import metrics  # Slow to import, and needed only here.

    scores: dict[str, float] = {"num_groups": len(set(groups))}
    if len(origins) == len(groups):
        truth = [origins.index(origin) for origin in origins]
        scores["adjusted_rand_index"] = float(metrics.adjusted_rand_score(truth, groups))
        scores["normalized_mutual_information"] = float(
            metrics.normalized_mutual_info_score(truth, groups)
        )
    return scores
