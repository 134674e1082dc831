# S-liPrompts on CORe50.
extends: [data/imagenet_style.yaml, data/core50.yaml]
model:
  class_path: cl_lightning.SliPrompts
  init_args:
    backbone: vit_base_patch16_clip_quickgelu_224.openai
    clip: ViT-B-16-quickgelu:openai
    epochs: 20
    lr: 0.01
