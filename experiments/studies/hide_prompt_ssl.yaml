# HiDe-Prompt on the paper's self-supervised backbones, in 10 tasks.
experiments:
  iBOT-21K: {config: "hide_prompt_{data}_ssl", model.backbone: ibot-21k}
  iBOT-1K: {config: "hide_prompt_{data}_ssl", model.backbone: ibot-1k}
  DINO-1K: {config: "hide_prompt_{data}_ssl", model.backbone: dino-1k}
  MoCo-1K: {config: "hide_prompt_{data}_ssl", model.backbone: moco-1k}
data:
  cifar: {}
  imagenet_r: {}
seeds: [1, 2, 3]
notes: ImageNet-R has this project's split, and not the authors'.
published:
  Wang et al., NeurIPS 2023, whose code leaks the task:
    iBOT-21K: {cifar: 93.02, imagenet_r: 70.83}
    iBOT-1K: {cifar: 93.48, imagenet_r: 71.33}
    DINO-1K: {cifar: 92.51, imagenet_r: 68.11}
    MoCo-1K: {cifar: 91.57, imagenet_r: 63.77}
