# S-liPrompts on domain folders, with CLIP ViT-B/16 at 96 px. Give --data.root.
extends: [../data/small.yaml, ../overlays/domains.yaml]
model:
  class_path: cl_lightning.SliPrompts
  init_args:
    epochs: 4
data:
  image_size: 96
