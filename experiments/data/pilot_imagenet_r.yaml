# PILOT's own folders, of ImageNet-R: B0 Inc5.
extends: pilot_cifar.yaml
data:
  source: folder
  official_split: true
  root: data/imagenet-r
  classes_per_task: 5
