"""AdaPromptCL: the method, the grouping of its tasks, and the refinement of those groups."""
