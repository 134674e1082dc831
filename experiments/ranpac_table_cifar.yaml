# The three cells of RanPAC's table for CIFAR-100 that train nothing, from one pass of the backbone.
extends: ranpac_frozen_cifar.yaml
trainer:
  readouts:
    means: {class_path: cl_lightning.Means}
    ridge: {class_path: cl_lightning.Ridge}
