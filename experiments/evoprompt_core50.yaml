# EvoPrompt on CORe50, with its CIFAR-100 recipe.
extends: [evoprompt_cifar.yaml, data/core50.yaml]
