# EvoPrompt-S on ViT-B/16 at 96 px in 4 tasks, sized for 40 classes. Give --data.root.
extends: ../data/small.yaml
model:
  class_path: cl_lightning.EvoPrompt
  init_args:
    backbone: google/vit-base-patch16-224
    prompt_length: 2
    epochs: 2
data:
  num_tasks: 4
  image_size: 96
  batch_size: 16 # with so few images, the memory needs more steps than batches of 32 give
