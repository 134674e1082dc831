# HiDe-Prompt on CUB-200 in 10 tasks: the authors' recipe for Sup-21K.
extends: [hide_prompt_cifar.yaml, data/cub200.yaml]
model:
  init_args:
    module_size: 20
    contrastive_weight: 0.01
    head_lr: 2.8125e-3
    callbacks:
      tii: {image_lr: 9.375e-4}
