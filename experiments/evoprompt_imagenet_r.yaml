# EvoPrompt on ImageNet-R in 10 tasks, as in the EvoPrompt paper.
extends: [evoprompt_cifar.yaml, data/imagenet_r.yaml]
model:
  init_args:
    epochs: 50
