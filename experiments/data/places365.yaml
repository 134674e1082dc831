# Places365 as the one task after ImageNet, with DeiT's augmentations.
extends: six_tasks.yaml
data:
  datasets:
    - {name: imagenet, source: imagenet, optional: true}
    - {name: places365, source: places365}
