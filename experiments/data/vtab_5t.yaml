# VTAB-5T. The paper does not name its five data sets; these are those of the Rec streams.
extends: vtab_19t.yaml
data:
  task_order: [caltech101, clevr_count, diabetic_retinopathy, oxford_flowers102, resisc45]
