# LAE on VTAB-19T, as a baseline of the AdaPromptCL paper.
extends: [lae_cifar.yaml, ../data/vtab_19t.yaml]
