# EvoPrompt-S on CORe50, with its CIFAR-100 recipe.
extends: [evoprompt_s_cifar.yaml, data/core50.yaml]
