# SimpleCIL (class means) on CIFAR-100 under PILOT's protocol B0 Inc5: 20 tasks of 5 classes.
extends: data/plain_cifar100.yaml
model:
  class_path: cl_lightning.NME
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k
data:
  num_tasks: 20
  class_order: numpy:1993
