# VTAB-Sim75: ten of the 19 tasks take 75% of their images from data sets of their family.
extends: vtab_19t.yaml
data:
  borrowed_percent: 75
  pure_datasets: 9
