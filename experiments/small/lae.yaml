# LAE on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.LAE
  init_args:
    backbone: facebook/dinov2-small
    ema_decay: 0.99 # a task has some 60 steps, not a thousand
    epochs: 2
    lr: 0.001
    head_lr: 0.003
data:
  batch_size: 16
