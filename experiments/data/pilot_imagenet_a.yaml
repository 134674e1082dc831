# PILOT's own folders, of ImageNet-A: B0 Inc20.
extends: pilot_cifar.yaml
data:
  source: folder
  official_split: true
  root: data/imagenet-a
  classes_per_task: 20
