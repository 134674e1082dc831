# AdaPromptCL on VTAB-Sim75: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_sim75.yaml]
model:
  init_args:
    warmup_epochs: 20
    train_mask: batch
