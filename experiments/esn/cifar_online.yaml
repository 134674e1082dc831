# ESN on CIFAR-100 in 10 tasks, online, for the EvoPrompt tables.
extends: [../esn_cifar.yaml, ../overlays/online.yaml]
