# ESN on ImageNet-R in 10 tasks, for the EvoPrompt tables, with its CIFAR-100 recipe.
extends: esn_cifar.yaml
data:
  source: imagenet_r
  augmentation:
    color_jitter: 0.0
