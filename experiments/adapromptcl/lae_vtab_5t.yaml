# LAE on VTAB-5T, as a baseline of the AdaPromptCL paper.
extends: [lae_cifar.yaml, ../data/vtab_5t.yaml]
