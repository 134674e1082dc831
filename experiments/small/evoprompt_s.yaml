# EvoPrompt-S on the small protocol, with its usual two tokens a block. Give --data.root.
extends: evoprompt.yaml
model:
  init_args:
    prompt_length: 2
