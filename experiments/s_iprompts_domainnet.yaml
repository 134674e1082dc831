# S-iPrompts on DomainNet.
extends: [s_iprompts_core50.yaml, data/domainnet.yaml]
model:
  init_args:
    epochs: 30
