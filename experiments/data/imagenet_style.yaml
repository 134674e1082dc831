# ImageNet's usual crop, flip and statistics at 224 px, on CIFAR-100 unless another source is given.
data:
  source: cifar100
  image_size: 224
  crop_fraction: 0.875 # 224 of 256
  interpolation: bilinear
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  augmentation:
    min_crop_area: 0.08
    flip: 0.5
  batch_size: 128
  num_workers: 4
