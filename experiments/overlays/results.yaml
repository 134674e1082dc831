# Overlay: what the runs of studies/small_classes share.
model:
  epochs: 2
data:
  batch_size: 16
