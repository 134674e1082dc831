# Overlay: 5 tasks.
data:
  num_tasks: 5
