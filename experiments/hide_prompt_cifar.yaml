# HiDe-Prompt on CIFAR-100 in 10 tasks: the authors' recipe for Sup-21K.
extends: data/hide_cifar100.yaml
model:
  class_path: cl_lightning.HiDePrompt
  init_args:
    backbone: sup-21k
    module_size: 5
    alpha: 0.01
    contrastive_weight: 0.1
    contrastive_group_size: 24
    epochs: 50
    schedule: step
    lr: 2.8125e-3
    head_lr: 2.8125e-4
    clip_norm: 1.0
    callbacks:
      tii: {image_epochs: 20, image_lr: 4.6875e-5, epochs: 30, lr: 4.6875e-4, batch_size: 24}
      tap: {epochs: 30, lr: 0.005, batch_size: 120}
data:
  batch_size: 192 # 8 GPUs of 24
