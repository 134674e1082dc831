# LAE on VTAB-Sim75, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [lae_cifar.yaml, ../data/vtab_sim75.yaml, ../overlays/batch_mask.yaml]
