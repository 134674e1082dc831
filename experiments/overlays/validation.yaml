# Overlay for tuning: evaluate on a fifth of the training images, and never read the test images.
data:
  validation_fraction: 0.2
