# small/hide_lora at the papers' scale, on CIFAR-100 in 10 tasks. Its settings have not been tuned there.
extends: [hide_prompt_cifar.yaml, overlays/discriminant.yaml]
model:
  init_args:
    module: lora
    module_size: 8
    contrastive_weight: 0.0
    epochs: 20
    schedule: cosine
    lr: 0.001
    head_lr: 0.003
