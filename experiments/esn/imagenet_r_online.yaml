# ESN on ImageNet-R in 10 tasks, online, for the EvoPrompt tables.
extends: [../esn_imagenet_r.yaml, ../overlays/online.yaml]
