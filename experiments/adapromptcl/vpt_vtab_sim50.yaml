# VPT on VTAB-Sim50, as a baseline of the AdaPromptCL paper.
extends: [vpt_cifar.yaml, ../data/vtab_sim50.yaml]
model:
  init_args:
    train_mask: batch
