# EvoPrompt-S on the handwritten digits, in a few minutes on a laptop's CPU.
model:
  class_path: cl_lightning.EvoPrompt
  init_args:
    backbone: facebook/dinov2-small
    prompt_length: 2
    epochs: 2
data:
  source: digits
  num_tasks: 5
  image_size: 56
  batch_size: 16
  max_images_per_class: 60
