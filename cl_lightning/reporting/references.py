"""Rows that do not learn under the others' rules, and so are shown but never ranked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cl_lightning.reporting.groups import ALL_AT_ONCE, Group
from cl_lightning.reporting.runs import RunSummary


def with_references(groups: Sequence[Group]) -> list[Group]:
    """Mark the groups that rehearse, or that learn at once what others learn task by task."""
    streams = set()
    for group in groups:
        for run in group.runs:
            if len(run.tasks) > 1 and not run.is_extension:
                streams.add(run.classes)
    marked = []
    for group in groups:
        reason = _reason(group.runs[0], streams) if group.runs else ""
        marked.append(replace(group, reference=reason or group.reference))
    return marked


def _reason(run: RunSummary, streams: set[frozenset[str]]) -> str:
    if run.finished and len(run.tasks) == 1:
        return ALL_AT_ONCE if run.classes in streams else ""
    if not run.results.get("rehearses"):
        return ""
    images = run.metric("rehearsed_images")
    return f"rehearses up to {images:,.0f} old images" if images else "rehearses old images"


def reference_notes(reasons: Mapping[str, str]) -> list[str]:
    """Explain the mark of the reference rows, given each one's reason by its label."""
    if not reasons:
        return []
    parts = [f"{label} {reason}" for label, reason in reasons.items()]
    return [f"‡ For reference, and not ranked: {'; '.join(parts)}."]
