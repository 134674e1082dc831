# CIFAR-100 in 10 tasks, with the transforms of HiDe-Prompt's code.
extends: plain_cifar100.yaml
data:
  mean: [0.5071, 0.4867, 0.4408]
  std: [0.2675, 0.2565, 0.2761]
  augmentation:
    min_crop_area: 0.08
    crop_interpolation: bicubic
    color_jitter: 1.0
    jitter_strength: [0.24705882, 0.0, 0.0, 0.0] # brightness alone, by 63/255
