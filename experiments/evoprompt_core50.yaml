# EvoPrompt on CORe50: the authors' recipe. Give --data.root.
extends: [evoprompt_cifar.yaml, data/evoprompt_core50.yaml]
model:
  init_args:
    epochs: 5
