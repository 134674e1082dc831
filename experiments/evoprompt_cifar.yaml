# EvoPrompt on CIFAR-100 in 10 tasks: the paper's recipe.
extends: data/cifar100.yaml
seed_everything: 1
model:
  class_path: cl_lightning.EvoPrompt
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
    hidden_nodes: 16
    prompt_length: 5
    epochs: 20
    lr: 0.005
    clip_norm: 1.0
    callbacks:
      cci:
        class_path: cl_lightning.CompositionalInit
        init_args: {chunk_size: 4, tau: 0.05}
      fusion:
        class_path: cl_lightning.PromptFusion
        init_args: {align: true, attribution: true, alpha: 0.5}
