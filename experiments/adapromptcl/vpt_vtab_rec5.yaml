# VPT on VTAB-Rec5, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [vpt_cifar.yaml, ../data/vtab_rec5.yaml]
