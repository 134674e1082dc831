# S-Prompts on VTAB-Sim25, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [s_iprompts_cifar.yaml, ../data/vtab_sim25.yaml, ../overlays/batch_mask.yaml]
