# CIFAR-100 in 10 tasks, with the transforms of EvoPrompt's released code.
data:
  source: cifar100
  num_tasks: 10
  image_size: 224
  crop_fraction: 1.0
  # The released code does not normalise, and the published figures rest on that.
  mean: [0.0, 0.0, 0.0]
  std: [1.0, 1.0, 1.0]
  augmentation:
    min_crop_area: 0.08
    flip: 0.5
    color_jitter: 0.5
    grayscale: 0.2
  batch_size: 64
  num_workers: 4
