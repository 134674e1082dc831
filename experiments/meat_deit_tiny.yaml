# MEAT on DeiT-Ti and six data sets: the paper's recipe. Give --data.root.
extends: data/six_tasks.yaml
seed_everything: 226 # The paper's others are 580, 1028, 2685 and 3486.
model:
  class_path: cl_lightning.MEAT
  init_args:
    backbone: deit-tiny
    gamma: 4.0
    drop_weight: 2.0
    keep_target: 0.9
    epochs: 30
    lr: 1.25e-4
    mask_lr: 0.025
