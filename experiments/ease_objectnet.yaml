# EASE on ObjectNet, B0 Inc10: the authors' recipe.
extends: data/pilot_objectnet.yaml
model:
  class_path: cl_lightning.EASE
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    alpha: 0.2
    epochs: 25
    lr: 0.05
    weight_decay: 0.005
data:
  batch_size: 48
