# Overlay: a recipe for ViT-B/16 at a size for a laptop, on ViT-Ti/16 and 10 classes in 2 tasks.
model:
  init_args:
    backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
    epochs: 3
data:
  max_classes: 10
  num_tasks: 2
  max_images_per_class: 60
  max_test_images_per_class: 25
  batch_size: 16
  num_workers: 0
