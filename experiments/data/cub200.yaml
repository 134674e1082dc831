# CUB-200-2011 in 10 tasks, with the transforms of HiDe-Prompt's code.
extends: plain_cifar100.yaml
data:
  source: cub200
