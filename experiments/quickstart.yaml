# A small EvoPrompt on the handwritten digits, in under two minutes on two CPU cores.
model:
  class_path: cl_lightning.EvoPrompt
  init_args:
    backbone: facebook/dinov2-small
    prompt_length: 1 # more tokens do worse at this size: see docs/measurements.md
    epochs: 3
    callbacks:
      fusion:
        alpha: 0.2
data:
  source: digits
  num_tasks: 2
  image_size: 56
  batch_size: 16
  max_images_per_class: 60
