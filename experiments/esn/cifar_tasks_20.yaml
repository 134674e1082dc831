# ESN on CIFAR-100 in 20 tasks, for the EvoPrompt tables.
extends: [../esn_cifar.yaml, ../overlays/tasks_20.yaml]
