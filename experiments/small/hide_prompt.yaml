# HiDe-Prompt on the small protocol. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.HiDePrompt
  init_args:
    backbone: facebook/dinov2-small
    contrastive_weight: 0.0
    epochs: 2
    lr: 0.03
    head_lr: 0.003
    callbacks:
      # A linear router that learns from replay alone, which saves its passes over the images.
      tii:
        branch: none
        image_epochs: 0
        statistics: covariance
        epochs: 5
        lr: 0.005
        batch_size: 120
      tap:
        statistics: covariance
        epochs: 5
data:
  batch_size: 16
