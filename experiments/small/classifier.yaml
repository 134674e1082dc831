# MEAT's Classifier baseline on the small protocol, told the task at test time. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.Classifier
  init_args:
    backbone: facebook/dinov2-small
    epochs: 18
    lr: 0.005
    # So few steps leave no room for DeiT's warm-up and regularisers.
    warmup_epochs: 0
    stochastic_depth: 0.0
    mixup_alpha: 0.0
    cutmix_alpha: 0.0
data:
  scenario: task
