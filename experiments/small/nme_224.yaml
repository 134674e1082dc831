# NME under the protocol of small/evoprompt_224. Give --data.root.
extends: ../data/small_224.yaml
model:
  class_path: cl_lightning.NME
  init_args:
    backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
