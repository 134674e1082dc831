# ImageNet-R in 10 tasks, with the split and transforms of EvoPrompt's released code.
extends: cifar100.yaml
data:
  source: imagenet_r
  crop_fraction: 0.875 # 224 of 256
