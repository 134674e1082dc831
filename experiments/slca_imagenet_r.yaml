# SLCA on ImageNet-R in 10 tasks: the authors' recipe, on this project's split.
extends: data/plain_imagenet_r.yaml
model:
  class_path: cl_lightning.SLCA
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    fresh_norm: true
    epochs: 50
    milestones: [40]
data:
  class_order: numpy:1993
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  augmentation:
    min_crop_area: 0.08
    crop_interpolation: bicubic
  batch_size: 128
