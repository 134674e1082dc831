# The three cells of RanPAC's table for CIFAR-100 that train nothing, from one pass of the backbone.
experiments:
  One pass: ranpac_table_cifar
metrics:
  - readouts/means/final_average_accuracy
  - readouts/ridge/final_average_accuracy
  - final_average_accuracy
published:
  McDonnell et al., NeurIPS 2023:
    NCM, ridge, RanPAC without phase 1: [83.4, 87.0, 89.0]
