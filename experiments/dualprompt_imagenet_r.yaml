# DualPrompt on ImageNet-R in 10 tasks: the recipe of the PyTorch port.
extends: [dualprompt_cifar.yaml, data/plain_imagenet_r.yaml]
model:
  init_args:
    expert_length: 20
    epochs: 50
    lr: 4.6875e-4
