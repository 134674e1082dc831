# VPT on ImageNet-R in 10 tasks, as a baseline of the AdaPromptCL paper.
extends: vpt_cifar.yaml
data:
  source: imagenet_r
