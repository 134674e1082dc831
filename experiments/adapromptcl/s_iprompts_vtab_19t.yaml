# S-Prompts on VTAB-19T, as a baseline of the AdaPromptCL paper.
extends: [s_iprompts_cifar.yaml, ../data/vtab_19t.yaml]
