# Overlay: one A100, or another GPU with bfloat16.
data:
  num_workers: 6
  augment_on_device: true
trainer:
  accelerator: gpu
  devices: 1
  precision: bf16-mixed
  compile: true
  sync_every_n_steps: 10
