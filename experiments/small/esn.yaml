# ESN on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.ESN
  init_args:
    backbone: facebook/dinov2-small
    prompt_length: 1
    epochs: 4
    lr: 0.01
data:
  batch_size: 16
