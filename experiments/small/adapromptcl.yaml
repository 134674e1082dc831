# AdaPromptCL on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.AdaPromptCL
  init_args:
    backbone: facebook/dinov2-small
    radius: 0.4
    warmup_epochs: 2
    epochs: 2
    group_epochs: 1
    head_lr: 0.003
data:
  batch_size: 16
