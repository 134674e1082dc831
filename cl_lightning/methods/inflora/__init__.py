"""InfLoRA: the method and the subspaces of its updates."""
