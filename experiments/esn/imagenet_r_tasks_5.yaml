# ESN on ImageNet-R in 5 tasks, for the EvoPrompt tables.
extends: [../esn_imagenet_r.yaml, ../overlays/tasks_5.yaml]
