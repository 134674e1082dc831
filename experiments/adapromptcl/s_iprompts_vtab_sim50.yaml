# S-Prompts on VTAB-Sim50, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [s_iprompts_cifar.yaml, ../data/vtab_sim50.yaml, ../overlays/batch_mask.yaml]
