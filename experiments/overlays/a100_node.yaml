# Overlay: 8 A100s on one node. They share data.batch_size, which stays as it is.
extends: a100.yaml
trainer:
  devices: 8
