# MEAT on T2T-ViT-12 and six data sets: the paper's recipe. Give --data.root.
extends: meat_deit_tiny.yaml
model:
  init_args:
    backbone: t2t-vit-12
