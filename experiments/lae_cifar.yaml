# LAE on CIFAR-100 in 10 tasks: the paper's recipe, with adapters.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.LAE
  init_args:
    backbone: vit_base_patch16_224.orig_in21k
    module: adapter
    ema_decay: 0.9999
    epochs: 5
    lr: 2.8125e-3
data:
  interpolation: bilinear
  augmentation:
    min_crop_area: 0.08
  batch_size: 24
  drop_last: true
