# S-Prompts on VTAB-19T, as a baseline of the AdaPromptCL paper. The recipe is ours.
extends: [s_iprompts_cifar.yaml, ../data/vtab_19t.yaml]
