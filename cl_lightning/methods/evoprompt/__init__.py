"""EvoPrompt: the method, its prompt memory, and the fusion of that memory after each task."""
