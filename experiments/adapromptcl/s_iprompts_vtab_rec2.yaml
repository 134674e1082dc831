# S-Prompts on VTAB-Rec2, as a baseline of the AdaPromptCL paper.
extends: [s_iprompts_cifar.yaml, ../data/vtab_rec2.yaml]
