# CODA-P on CIFAR-100 in 10 tasks: the authors' recipe.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.CODAPrompt
  init_args:
    backbone: vit-b16-augreg
    components_per_task: 10 # a pool of 100 over 10 tasks
    prompt_length: 8
    epochs: 20
    lr: 1.0e-3
data:
  crop_fraction: 1.0
  augmentation:
    min_crop_area: 0.08
  batch_size: 128
