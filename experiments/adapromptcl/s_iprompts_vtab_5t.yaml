# S-Prompts on VTAB-5T, as a baseline of the AdaPromptCL paper.
extends: [s_iprompts_cifar.yaml, ../data/vtab_5t.yaml]
