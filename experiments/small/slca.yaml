# SLCA on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.SLCA
  init_args:
    backbone: facebook/dinov2-small
    epochs: 2
    lr: 3.0e-5
    head_lr: 0.01
    clip_norm: 1.0
data:
  batch_size: 16
