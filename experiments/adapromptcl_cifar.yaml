# AdaPromptCL on CIFAR-100 in 10 tasks: the paper's recipe.
extends: data/adapromptcl_cifar100.yaml
model:
  class_path: cl_lightning.AdaPromptCL
  init_args:
    backbone: vit_base_patch16_224.sam_in1k
    radius: 0.4
    gamma: 1.5
    warmup_epochs: 3
    epochs: 50
    lr: 0.0125
