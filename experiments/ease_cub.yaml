# EASE on CUB-200, B0 Inc10: the authors' recipe.
extends: data/pilot_cub.yaml
model:
  class_path: cl_lightning.EASE
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    alpha: 0.05
    epochs: 20
    lr: 0.008
data:
  batch_size: 32
