# SLCA on CIFAR-100 in 10 tasks: the authors' recipe.
extends: data/hide_cifar100.yaml
model:
  class_path: cl_lightning.SLCA
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    fresh_norm: true
    epochs: 20
    milestones: [18]
data:
  class_order: numpy:1993
  batch_size: 128
