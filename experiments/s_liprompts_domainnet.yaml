# S-liPrompts on DomainNet.
extends: [s_liprompts_core50.yaml, data/domainnet.yaml]
model:
  init_args:
    epochs: 30
