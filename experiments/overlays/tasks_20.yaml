# Overlay: 20 tasks.
data:
  num_tasks: 20
