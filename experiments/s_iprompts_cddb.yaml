# S-iPrompts on CDDB-Hard.
extends: [s_iprompts_core50.yaml, data/cddb_hard.yaml]
model:
  init_args:
    first_epochs: 20
    first_lr: 0.001
    epochs: 50
