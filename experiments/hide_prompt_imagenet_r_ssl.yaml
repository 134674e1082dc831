# HiDe-Prompt on ImageNet-R in 10 tasks: the recipe for self-supervised backbones.
extends: hide_prompt_imagenet_r.yaml
model:
  init_args:
    backbone: ibot-21k # or ibot-1k, dino-1k, moco-1k
    epochs: 50
    schedule: constant
