# Overlay: only the classes in a batch compete in the loss, for tasks that share classes.
model:
  train_mask: batch
