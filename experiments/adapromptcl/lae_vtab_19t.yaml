# LAE on VTAB-19T, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [lae_cifar.yaml, ../data/vtab_19t.yaml]
