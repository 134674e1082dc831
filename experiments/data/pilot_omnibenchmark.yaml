# PILOT's own folders, of OmniBenchmark: B0 Inc30.
extends: pilot_cifar.yaml
data:
  source: folder
  official_split: true
  root: data/omnibenchmark
  classes_per_task: 30
