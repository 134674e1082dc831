# VPT on VTAB-Sim50, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [vpt_cifar.yaml, ../data/vtab_sim50.yaml, ../overlays/batch_mask.yaml]
