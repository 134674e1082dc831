# EvoPrompt-S on the small protocol. Give --data.root.
extends: evoprompt.yaml
model:
  init_args:
    prompt_length: 2
