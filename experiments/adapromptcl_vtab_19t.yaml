# AdaPromptCL on VTAB-19T: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_19t.yaml]
model:
  init_args:
    warmup_epochs: 20
