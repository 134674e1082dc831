# L2P on ImageNet-R, as a baseline of the HiDe-Prompt paper.
extends: [l2p_cifar.yaml, ../data/plain_imagenet_r.yaml]
model:
  init_args:
    epochs: 50
    lr: 4.6875e-4
data:
  batch_size: 24 # for one GPU; the authors give no count
