# VPT on VTAB-Rec10, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [vpt_cifar.yaml, ../data/vtab_rec10.yaml]
