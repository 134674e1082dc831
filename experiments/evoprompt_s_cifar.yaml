# EvoPrompt-S on CIFAR-100 in 10 tasks. Its size is inferred: see docs/evoprompt.md.
extends: evoprompt_cifar.yaml
model:
  init_args:
    prompt_length: 2
