# S-Prompts on VTAB-Rec10, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [s_iprompts_cifar.yaml, ../data/vtab_rec10.yaml]
