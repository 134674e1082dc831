# EASE on ImageNet-A, B0 Inc20: the authors' recipe.
extends: data/pilot_imagenet_a.yaml
model:
  class_path: cl_lightning.EASE
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    epochs: 20
    lr: 0.05
    weight_decay: 0.005
data:
  batch_size: 32
