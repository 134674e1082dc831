# FT-seq on ImageNet-R in 10 tasks, as in the EvoPrompt paper.
extends: [ft_seq_cifar.yaml, data/imagenet_r.yaml]
model:
  init_args:
    epochs: 50
