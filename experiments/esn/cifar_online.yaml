# ESN on CIFAR-100 in one epoch a task, for the EvoPrompt tables, with its recipe for 10 tasks of CIFAR-100.
extends: [../esn_cifar.yaml, ../overlays/online.yaml]
