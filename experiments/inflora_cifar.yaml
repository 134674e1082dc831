# InfLoRA on CIFAR-100 in 10 tasks: the authors' recipe.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.InfLoRA
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    threshold: 0.95
    epochs: 20
data:
  crop_fraction: 1.0
  interpolation: bilinear
  augmentation:
    min_crop_area: 0.08
  batch_size: 128
