"""The run folder: checkpoints, results, and the settings that they hold."""
