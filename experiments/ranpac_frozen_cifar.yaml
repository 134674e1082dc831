# RanPAC without first-task adaptation on CIFAR-100 in 10 tasks.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.RanPAC
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    projection_size: 10000
    adapt: false
data:
  crop_fraction: 1.0
  class_order: numpy:1993
  batch_size: 128
