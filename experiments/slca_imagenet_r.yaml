# SLCA on ImageNet-R in 10 tasks: the authors' optimiser, on this project's split.
extends: data/plain_imagenet_r.yaml
model:
  class_path: cl_lightning.SLCA
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    epochs: 50
    milestones: [40]
data:
  class_order_seed: 1993
  batch_size: 128
