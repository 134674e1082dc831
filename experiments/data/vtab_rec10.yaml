# VTAB-Rec10: five data sets, 10 times each with the same images.
extends: vtab_19t.yaml
data:
  datasets:
    - {name: caltech101, source: vtab, repeats: 10}
    - {name: clevr_count, source: vtab, repeats: 10}
    - {name: diabetic_retinopathy, source: vtab, repeats: 10}
    - {name: oxford_flowers102, source: vtab, repeats: 10}
    - {name: resisc45, source: vtab, repeats: 10}
