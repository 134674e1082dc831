# HiDe-Prompt on CIFAR-100 in 10 tasks: the recipe for self-supervised backbones.
extends: hide_prompt_cifar.yaml
model:
  init_args:
    backbone: ibot-21k # or ibot-1k, dino-1k, moco-1k
    alpha: 0.1
    epochs: 20
    schedule: constant
