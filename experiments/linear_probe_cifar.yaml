# LP-seq on CIFAR-100 in 10 tasks, as in the EvoPrompt paper.
extends: data/cifar100.yaml
model:
  class_path: cl_lightning.LinearProbe
  init_args:
    train_final_norm: true # as in the released code; false gives a true probe
