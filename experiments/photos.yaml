# A model of your own photos, which extend and edit keep up to date. Give --data.root.
model:
  class_path: cl_lightning.WhitenedNME
data:
  num_tasks: 1
  framing: squash
  stretch_deep_images: true
  batch_size: 16
trainer:
  logger: false
