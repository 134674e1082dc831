# ESN on CIFAR-100 in 20 tasks, for the EvoPrompt tables, with its recipe for 10 tasks of CIFAR-100.
extends: [../esn_cifar.yaml, ../overlays/tasks_20.yaml]
