# CIFAR-100 under PILOT's protocol, B0 Inc5. Its other data sets extend this file.
extends: plain_cifar100.yaml
data:
  class_order: numpy:1993
  classes_per_task: 5
  interpolation: bicubic
  drop_last: false
