# L2P on CIFAR-100 in 10 tasks: the recipe of the PyTorch port.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.L2P
  init_args:
    backbone: sup-21k
    pool_size: 10
    prompt_length: 5
    top_k: 5
    key_weight: 0.1
    epochs: 5
    lr: 1.875e-3
data:
  batch_size: 16
