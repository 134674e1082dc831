# AdaPromptCL on VTAB-5T: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_5t.yaml]
model:
  init_args:
    warmup_epochs: 20
