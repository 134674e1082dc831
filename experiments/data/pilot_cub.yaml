# PILOT's own folders, of CUB-200: B0 Inc10.
extends: pilot_cifar.yaml
data:
  source: folder
  official_split: true
  root: data/cub
  classes_per_task: 10
