# DualPrompt on CIFAR-100 in 10 tasks: the recipe of the PyTorch port.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.DualPrompt
  init_args:
    backbone: sup-21k
    general_length: 5
    expert_length: 5
    key_weight: 1.0
    epochs: 5
    lr: 2.8125e-3
data:
  batch_size: 24
