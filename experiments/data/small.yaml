# The small protocol: any class folder in 10 tasks at 84 px. Give --data.root.
data:
  source: folder
  num_tasks: 10
  image_size: 84
  batch_size: 32
