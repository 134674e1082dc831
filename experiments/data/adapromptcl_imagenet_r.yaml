# ImageNet-R in 10 tasks, with the transforms of the AdaPromptCL paper.
extends: adapromptcl_cifar100.yaml
data:
  source: imagenet_r
