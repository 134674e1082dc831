# Overlay: log the stability gap and the distances within and between classes.
trainer:
  stability_gap_every_n_steps: 50
  class_distances: true
