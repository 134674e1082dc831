# AdaPromptCL on VTAB-Rec2: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_rec2.yaml]
model:
  init_args:
    warmup_epochs: 20
