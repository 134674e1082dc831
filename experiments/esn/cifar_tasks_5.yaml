# ESN on CIFAR-100 in 5 tasks, for the EvoPrompt tables.
extends: [../esn_cifar.yaml, ../overlays/tasks_5.yaml]
