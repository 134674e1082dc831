# AdaPromptCL on ImageNet-R in 10 tasks: the paper's recipe.
extends: adapromptcl_cifar.yaml
model:
  init_args:
    warmup_epochs: 8
data:
  source: imagenet_r
