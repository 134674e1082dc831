"""Prompts, heads, and the maths as pure functions."""
