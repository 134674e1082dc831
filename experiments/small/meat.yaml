# MEAT on the small protocol, told the task at test time. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.MEAT
  init_args:
    backbone: facebook/dinov2-small
    epochs: 6
    lr: 0.003
    # Gates must flip within 80 steps, and then lie beyond the noise: see docs/meat.md.
    gamma: 24.0
    tau: 12.0
    mask_lr: 1.1
    keep_target: 0.97
    # So few steps leave no room for DeiT's warm-up and regularisers.
    warmup_epochs: 0
    stochastic_depth: 0.0
    mixup_alpha: 0.0
    cutmix_alpha: 0.0
data:
  scenario: task
