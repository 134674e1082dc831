# A small HiDe-Prompt on the handwritten digits, in under two minutes on two CPU cores.
extends: small/hide_prompt.yaml
model:
  init_args:
    epochs: 3
data:
  source: digits
  num_tasks: 5
  image_size: 56
  max_images_per_class: 60
