# Overlay: what all class-incremental runs of docs/results.md share.
model:
  epochs: 2
data:
  batch_size: 16
