# ESN on ImageNet-R in 20 tasks, for the EvoPrompt tables, with its recipe for 10 tasks of CIFAR-100.
extends: [../esn_imagenet_r.yaml, ../overlays/tasks_20.yaml]
