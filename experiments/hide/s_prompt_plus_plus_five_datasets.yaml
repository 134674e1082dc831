# S-Prompt++ on 5-datasets, as a baseline of the HiDe-Prompt paper.
extends: [s_prompt_plus_plus_cifar.yaml, ../data/five_datasets.yaml]
model:
  init_args:
    expert_length: 40
    key_weight: 0.5
    epochs: 5
    lr: 1.875e-3
data:
  batch_size: 16 # for one GPU; the authors give no count
