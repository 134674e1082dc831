# L2P on CIFAR-100, as a baseline of the HiDe-Prompt paper.
extends: ../data/hide_cifar100.yaml
model:
  class_path: cl_lightning.L2P
  init_args:
    backbone: sup-21k
    top_k: 4
    readout: class_token
    epochs: 5
    lr: 2.8125e-3
data:
  batch_size: 192 # 8 GPUs of 24
