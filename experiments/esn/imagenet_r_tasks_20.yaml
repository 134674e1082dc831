# ESN on ImageNet-R in 20 tasks, for the EvoPrompt tables.
extends: [../esn_imagenet_r.yaml, ../overlays/tasks_20.yaml]
