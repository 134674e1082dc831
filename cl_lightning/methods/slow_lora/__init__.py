"""SlowLoRA: the method, and the merging of its updates."""
