# Overlay: online learning, one epoch per task.
data:
  online: true
