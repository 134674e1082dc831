# LAE on ImageNet-R in 10 tasks, as a baseline of the AdaPromptCL paper.
extends: lae_cifar.yaml
data:
  source: imagenet_r
