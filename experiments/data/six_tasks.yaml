# ImageNet, then MEAT's six data sets in its first order, with DeiT's augmentations.
data:
  source: datasets
  scenario: task
  datasets:
    - {name: imagenet, source: imagenet, optional: true}
    - {name: cub, source: cub200}
    - {name: cars, source: cars}
    - {name: aircraft, source: aircraft}
    - {name: wikiart, source: wikiart}
    - {name: sketches, source: sketches}
    - {name: cifar100, source: cifar100}
  image_size: 224
  crop_fraction: 0.875 # 224 of 256
  augmentation:
    min_crop_area: 0.08
    crop_interpolation: bicubic
    flip: 0.5
    rand_augment: rand-m9-mstd0.5-inc1
    erasing: 0.25
    repeats: 3
  batch_size: 256
  drop_last: true
  num_workers: 8
