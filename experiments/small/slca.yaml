# SLCA on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.SLCA
  init_args:
    backbone: facebook/dinov2-small
    epochs: 2
    lr: 1.0e-4
    head_lr: 0.01
    clip_norm: 1.0
data:
  batch_size: 16
