# S-iPrompts on CORe50.
extends: [data/imagenet_style.yaml, data/core50.yaml]
model:
  class_path: cl_lightning.SiPrompts
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
    epochs: 20
    lr: 0.01
