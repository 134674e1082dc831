# Overlay: after each task, set a method's linear head to the discriminant of all classes so far.
model:
  callbacks:
    tap: cl_lightning.LinearDiscriminant
