# AdaPromptCL on VTAB-Rec5: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_rec5.yaml]
model:
  init_args:
    warmup_epochs: 20
