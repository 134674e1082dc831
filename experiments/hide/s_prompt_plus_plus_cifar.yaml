# S-Prompt++ on CIFAR-100, as a baseline of the HiDe-Prompt paper.
extends: ../data/hide_cifar100.yaml
model:
  class_path: cl_lightning.SPromptPlusPlus
  init_args:
    backbone: sup-21k
    expert_length: 20
    epochs: 40
    lr: 2.8125e-3
data:
  batch_size: 192 # 8 GPUs of 24
