# VPT on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.VPT
  init_args:
    backbone: facebook/dinov2-small
    epochs: 2
    lr: 0.03
    head_lr: 0.003
data:
  batch_size: 16
