# LP-seq on ImageNet-R in 10 tasks, as in the EvoPrompt paper.
extends: [linear_probe_cifar.yaml, data/imagenet_r.yaml]
model:
  init_args:
    epochs: 50
