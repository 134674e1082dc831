# HiDe over LoRA on ImageNet-R in 10 tasks. --model.module adapter or film changes the kind.
extends: hide_prompt_imagenet_r.yaml
model:
  init_args:
    backbone: vit-b16-augreg
    module: lora
    module_size: 5
    alpha: 0.1
    contrastive_weight: 0.001
    epochs: 50
    head_lr: 2.8125e-3
    warmup_epochs: 5
    clip_norm: 2.0
