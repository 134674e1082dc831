# MEAT on DeiT-S and six data sets: the paper's recipe. Give --data.root.
extends: meat_deit_tiny.yaml
model:
  init_args:
    backbone: deit-small
