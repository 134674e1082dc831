# DualPrompt on CUB-200, as a baseline of the HiDe-Prompt paper.
extends: [dualprompt_cifar.yaml, ../data/cub200.yaml]
model:
  init_args:
    epochs: 5
data:
  batch_size: 24 # for one GPU; the authors give no count
