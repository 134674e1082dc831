# VPT on VTAB-Rec2, as a baseline of the AdaPromptCL paper.
extends: [vpt_cifar.yaml, ../data/vtab_rec2.yaml]
