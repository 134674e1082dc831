# The linear probe on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.LinearProbe
  init_args:
    backbone: facebook/dinov2-small
    epochs: 3
    lr: 0.0025
