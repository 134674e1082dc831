# S-Prompts on VTAB-Sim25, as a baseline of the AdaPromptCL paper.
extends: [s_iprompts_cifar.yaml, ../data/vtab_sim25.yaml]
model:
  init_args:
    train_mask: batch
