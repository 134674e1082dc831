"""Ranks, signals and SLURM."""
