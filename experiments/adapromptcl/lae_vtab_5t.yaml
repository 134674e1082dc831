# LAE on VTAB-5T, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [lae_cifar.yaml, ../data/vtab_5t.yaml]
