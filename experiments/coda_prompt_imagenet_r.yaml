# CODA-P on ImageNet-R in 10 tasks: the authors' recipe.
extends: coda_prompt_cifar.yaml
model:
  init_args:
    epochs: 50
data:
  source: imagenet_r
  crop_fraction: 0.875 # 224 of 256
