# EvoPrompt's transforms on the first 40 classes of any class folder, in 4 tasks. Give --data.root.
extends: cifar100.yaml
data:
  source: folder
  max_classes: 40
  num_tasks: 4
  max_images_per_class: 100
  max_test_images_per_class: 25
  batch_size: 16
  num_workers: 0
