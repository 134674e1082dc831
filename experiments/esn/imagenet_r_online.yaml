# ESN on ImageNet-R in one epoch a task, for the EvoPrompt tables, with its recipe for 10 tasks of CIFAR-100.
extends: [../esn_imagenet_r.yaml, ../overlays/online.yaml]
