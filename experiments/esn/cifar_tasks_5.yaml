# ESN on CIFAR-100 in 5 tasks, for the EvoPrompt tables, with its recipe for 10 tasks of CIFAR-100.
extends: [../esn_cifar.yaml, ../overlays/tasks_5.yaml]
