# Overlay: score class means, a discriminant and ridge regression beside the method's own head.
trainer:
  readouts:
    means: cl_lightning.Means
    discriminant: cl_lightning.Discriminant
    ridge: cl_lightning.Ridge
