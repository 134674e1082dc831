# ESN on CORe50: the paper's recipe.
extends: [esn_cifar.yaml, data/core50.yaml]
model:
  init_args:
    epochs: 10
data:
  augmentation:
    color_jitter: 0.0
