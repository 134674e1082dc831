# CODA-P-S on the small protocol. Give --data.root.
extends: coda_prompt.yaml
model:
  init_args:
    components_per_task: 2
    prompt_length: 4
