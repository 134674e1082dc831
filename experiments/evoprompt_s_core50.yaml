# EvoPrompt-S on CORe50, as in the EvoPrompt paper. Give --data.root.
extends: [evoprompt_s_cifar.yaml, data/evoprompt_core50.yaml]
model:
  init_args:
    epochs: 5
