# LAE on VTAB-Sim50, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [lae_cifar.yaml, ../data/vtab_sim50.yaml, ../overlays/batch_mask.yaml]
