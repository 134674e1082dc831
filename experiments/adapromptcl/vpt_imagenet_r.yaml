# VPT on ImageNet-R in 10 tasks, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [vpt_cifar.yaml, ../data/adapromptcl_imagenet_r.yaml]
