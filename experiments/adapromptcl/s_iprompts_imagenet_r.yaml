# S-Prompts on ImageNet-R in 10 tasks, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [s_iprompts_cifar.yaml, ../data/adapromptcl_imagenet_r.yaml]
