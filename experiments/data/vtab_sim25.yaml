# VTAB-Sim25: ten of the 19 tasks take 25% of their images from data sets of their family.
extends: vtab_19t.yaml
data:
  borrowed_percent: 25
  pure_datasets: 9
