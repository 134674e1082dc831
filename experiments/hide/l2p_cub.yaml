# L2P on CUB-200, as a baseline of the HiDe-Prompt paper.
extends: [l2p_cifar.yaml, ../data/cub200.yaml]
data:
  batch_size: 24 # for one GPU; the authors give no count
