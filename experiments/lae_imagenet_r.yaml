# LAE on ImageNet-R in 10 tasks: the paper's recipe, with adapters.
extends: lae_cifar.yaml
model:
  init_args:
    epochs: 50
    lr: 4.6875e-4
data:
  source: imagenet_r
