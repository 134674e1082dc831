# LAE on VTAB-Rec5, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [lae_cifar.yaml, ../data/vtab_rec5.yaml]
