"""HiDe-Prompt: within-task prediction, and the inference of the task.

Its third part, task-adaptive prediction, serves many methods as `ClassifierAlignment`.
"""
