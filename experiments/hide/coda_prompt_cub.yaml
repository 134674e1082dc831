# CODA-P on CUB-200. No recipe was released, so this is the one for ImageNet-R.
extends: coda_prompt_imagenet_r.yaml
data:
  source: cub200
