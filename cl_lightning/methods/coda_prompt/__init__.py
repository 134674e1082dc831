"""CODA-Prompt: the method and its prompt components."""
