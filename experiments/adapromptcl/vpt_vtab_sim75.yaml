# VPT on VTAB-Sim75, as a baseline of the AdaPromptCL paper.
extends: [vpt_cifar.yaml, ../data/vtab_sim75.yaml]
model:
  init_args:
    train_mask: batch
