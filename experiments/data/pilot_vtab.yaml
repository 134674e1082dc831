# PILOT's own folders, of VTAB: B0 Inc10, not shuffled.
extends: pilot_cifar.yaml
data:
  source: folder
  official_split: true
  root: data/vtab-cil/vtab
  classes_per_task: 10
  class_order: null
