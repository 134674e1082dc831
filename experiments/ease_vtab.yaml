# EASE on VTAB, B0 Inc10: the authors' recipe.
extends: data/pilot_vtab.yaml
model:
  class_path: cl_lightning.EASE
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    bottleneck: 16
    epochs: 45
    lr: 0.03
    weight_decay: 0.005
data:
  batch_size: 16
