# CODA-P on ImageNet-R, as a baseline of the HiDe-Prompt paper.
extends: ../coda_prompt_imagenet_r.yaml
model:
  init_args:
    backbone: sup-21k
