# VPT on VTAB-Sim75, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [vpt_cifar.yaml, ../data/vtab_sim75.yaml, ../overlays/batch_mask.yaml]
