# CIFAR-100 in 10 tasks, with the crop and flip of the L2P and DualPrompt ports.
data:
  source: cifar100
  num_tasks: 10
  image_size: 224
  crop_fraction: 0.875 # 224 of 256
  # Those ports do not normalise, and the published figures rest on that.
  mean: [0.0, 0.0, 0.0]
  std: [1.0, 1.0, 1.0]
  augmentation:
    min_crop_area: 0.05
    crop_interpolation: bilinear
    flip: 0.5
    color_jitter: 0.0
    grayscale: 0.0
  num_workers: 4
