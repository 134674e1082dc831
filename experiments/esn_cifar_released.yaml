# ESN on CIFAR-100 in 10 tasks, as its released code runs where that departs from the paper.
extends: esn_cifar.yaml
model:
  init_args:
    energy: released
    prompt_length: 100
    freeze_prompt: false
