# L2P on ImageNet-R in 10 tasks. The port has no recipe: the epochs and rate are HiDe-Prompt's.
extends: [l2p_cifar.yaml, data/plain_imagenet_r.yaml]
model:
  init_args:
    epochs: 50
    lr: 4.6875e-4
data:
  batch_size: 24
