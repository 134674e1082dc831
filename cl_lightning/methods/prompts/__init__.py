"""Baselines that learn prompts."""
