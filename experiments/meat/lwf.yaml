# LwF on DeiT-Ti and six data sets, as a baseline of the MEAT paper.
extends: ../data/six_tasks.yaml
seed_everything: 226
model:
  class_path: cl_lightning.LwF
  init_args:
    backbone: deit-tiny
