# DualPrompt on 5-datasets, as a baseline of the HiDe-Prompt paper.
extends: [dualprompt_cifar.yaml, ../data/five_datasets.yaml]
model:
  init_args:
    general_length: 10
    expert_length: 40
    key_weight: 0.5
    epochs: 5
    lr: 1.875e-3
data:
  batch_size: 16 # for one GPU; the authors give no count
