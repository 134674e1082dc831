# Overlay: add classifier alignment to a method with a linear head, sized for the small protocol.
model:
  callbacks:
    tap:
      class_path: cl_lightning.ClassifierAlignment
      init_args: {statistics: covariance, epochs: 5}
