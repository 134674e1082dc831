# L2P on 5-datasets, as a baseline of the HiDe-Prompt paper.
extends: [l2p_cifar.yaml, ../data/five_datasets.yaml]
model:
  init_args:
    pool_size: 20
    prompt_length: 10
    key_weight: 0.5
    lr: 1.875e-3
data:
  batch_size: 16 # for one GPU; the authors give no count
