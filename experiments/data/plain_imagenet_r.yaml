# ImageNet-R in 10 tasks, with the crop and flip of the L2P, DualPrompt and HiDe-Prompt code.
extends: plain_cifar100.yaml
data:
  source: imagenet_r
