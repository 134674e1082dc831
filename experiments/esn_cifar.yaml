# ESN on CIFAR-100 in 10 tasks: the paper's recipe.
extends: data/imagenet_style.yaml
model:
  class_path: cl_lightning.ESN
  init_args:
    backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
    prompt_length: 10
    anchor: -10.0
    anchor_weight: 0.1
    epochs: 30
    lr: 0.01
data:
  num_tasks: 10
  augmentation:
    color_jitter: 1.0
    jitter_strength: [0.247, 0.0, 0.0, 0.0] # brightness alone, by 63/255
