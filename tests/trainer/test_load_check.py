"""A trial load replays every task, so a long stream must not make one after each."""

import torch

from cl_lightning.trainer import load_check


def test_tensors_that_are_named_after_growing_sets_of_tasks_are_tried_once(monkeypatch):
    trials, check = [], load_check.LoadCheck()
    monkeypatch.setattr(load_check, "_load", trials.append)
    head = {"head": torch.zeros(2, 3)}
    for name in ("bank.0.key", "bank.0_1.key", "bank.0_1_12.key", "other.0"):
        check.note_begun(head)
        check.check(head | {name: torch.zeros(3)}, name)
    assert trials == ["bank.0.key", "other.0"]
