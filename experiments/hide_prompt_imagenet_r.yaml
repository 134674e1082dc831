# HiDe-Prompt on ImageNet-R in 10 tasks: the authors' recipe for Sup-21K.
extends: [hide_prompt_cifar.yaml, data/plain_imagenet_r.yaml]
model:
  init_args:
    module_size: 20
    contrastive_weight: 0.5
    epochs: 150
    schedule: cosine
