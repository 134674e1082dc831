"""The stream trainer, its plan, checkpoints, signals, logging and collectives."""
