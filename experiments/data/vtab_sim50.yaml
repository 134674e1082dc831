# VTAB-Sim50: ten of the 19 tasks take 50% of their images from data sets of their family.
extends: vtab_19t.yaml
data:
  borrowed_percent: 50
  pure_datasets: 9
