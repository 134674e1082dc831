experiment: tiny
seed_everything: 1
model:
  class_path: cl_lightning.SiPrompts
  init_args:
    backbone: /tmp/format-1/vit
    heads: auto
    train_mask: task
    prompt_length: 10
    num_centres: 5
    distance: l1
    augment_centres: true
    epochs: 20
    lr: 0.01
    first_epochs: null
    first_lr: null
    optimizer: sgd
    weight_decay:
    - 0.0005
    - 0.0002
    clip_norm: null
    callbacks: {}
data:
  source: folder
  root: /tmp/format-1/images
  scenario: class
  num_tasks: 2
  first_task_classes: null
  class_order_seed: null
  online: false
  max_images_per_class: null
  max_test_images_per_class: null
  validation_fraction: 0.0
  test_fraction: 0.2
  split_seed: 0
  skip_unreadable: false
  image_size: 8
  crop_fraction: 1.0
  mean: null
  std: null
  augmentation:
    min_crop_area: 0.5
    crop_interpolation: bilinear
    flip: 0.5
    color_jitter: 0.0
    jitter_strength:
    - 0.4
    - 0.4
    - 0.4
    - 0.1
    grayscale: 0.0
    rand_augment: null
    erasing: 0.0
    repeats: 1
  batch_size: 8
  num_workers: 0
  interpolation: bicubic
  drop_last: false
  datasets: null
  task_order: null
  shuffle_tasks: false
  borrowed_percent: 0
  pure_datasets: 0
  vtab_split: val200
  extension: false
  task_name: null
  augment_on_device: false
trainer:
  precision: 32-true
  accumulate_grad_batches: 1
  limit_train_batches: null
  default_root_dir: /tmp/format-1/SiPrompts
  logger: false
  accelerator: cpu
