# HiDe-Prompt on 5-datasets: the authors' recipe for Sup-21K and iBOT-21K.
extends: [hide_prompt_cifar.yaml, data/five_datasets.yaml]
model:
  init_args:
    module_size: 40
    contrastive_group_size: 32
    epochs: 20
    schedule: constant
    lr: 3.75e-3
    head_lr: 3.75e-4
    clip_norm: 2.0
    callbacks:
      tii: {branch: deep, image_lr: 1.25e-4, lr: 6.25e-4, batch_size: 32}
      tap: {batch_size: 160}
data:
  batch_size: 128 # 4 GPUs of 32
