# InfLoRA on ImageNet-R in 10 tasks: the authors' recipe, on this project's split.
extends: data/plain_imagenet_r.yaml
model:
  class_path: cl_lightning.InfLoRA
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
    threshold: 0.98
    epochs: 50
data:
  interpolation: bilinear
  augmentation:
    min_crop_area: 0.08
  batch_size: 128
