# PILOT's own folders, of ObjectNet: B0 Inc10.
extends: pilot_cifar.yaml
data:
  source: folder
  official_split: true
  root: data/objectnet
  classes_per_task: 10
