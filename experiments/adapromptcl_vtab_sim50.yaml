# AdaPromptCL on VTAB-Sim50: the paper's recipe.
extends: [adapromptcl_cifar.yaml, data/vtab_sim50.yaml]
model:
  init_args:
    warmup_epochs: 20
    train_mask: batch
