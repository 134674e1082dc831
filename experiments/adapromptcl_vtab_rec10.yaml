# AdaPromptCL on VTAB-Rec10: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_rec10.yaml]
model:
  init_args:
    warmup_epochs: 20
