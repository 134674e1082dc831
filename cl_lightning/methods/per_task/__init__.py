"""Baselines that are told the task at test time."""
