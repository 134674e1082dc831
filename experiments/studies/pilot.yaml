# PILOT's seven data sets, in its folders under data/, on one backbone and with its transforms.
experiments:
  SimpleCIL: {config: simplecil_cifar, per_data: {ImageNet-R: simplecil_imagenet_r}}
  L2P: {config: l2p_cifar, per_data: {ImageNet-R: l2p_imagenet_r}}
  DualPrompt: {config: dualprompt_cifar, per_data: {ImageNet-R: dualprompt_imagenet_r}}
  CODA-Prompt: {config: coda_prompt_cifar, per_data: {ImageNet-R: coda_prompt_imagenet_r}}
  SLCA: {config: slca_cifar, per_data: {ImageNet-R: slca_imagenet_r}}
  RanPAC: ranpac_cifar
  EvoPrompt: {config: evoprompt_cifar, per_data: {ImageNet-R: evoprompt_imagenet_r}}
  APER: {config: aper_cifar, per_data: {ImageNet-R: aper_imagenet_r}}
  EASE:
    config: ease_cifar
    per_data:
      CUB: ease_cub
      ImageNet-R: ease_imagenet_r
      ImageNet-A: ease_imagenet_a
      ObjectNet: ease_objectnet
      VTAB: ease_vtab
    only: [CIFAR, CUB, ImageNet-R, ImageNet-A, ObjectNet, VTAB]
  TUNA:
    config: tuna_cifar
    per_data: {ImageNet-R: tuna_imagenet_r, ImageNet-A: tuna_imagenet_a}
data:
  CIFAR: data/pilot_cifar
  CUB: data/pilot_cub
  ImageNet-R: data/pilot_imagenet_r
  ImageNet-A: data/pilot_imagenet_a
  ObjectNet: data/pilot_objectnet
  OmniBenchmark: data/pilot_omnibenchmark
  VTAB: data/pilot_vtab
set:
  model.backbone: vit_base_patch16_224.augreg_in21k
seeds: [1993]
metrics: [last_accuracy, average_incremental_accuracy]
notes:
  - Each method has its CIFAR-100 recipe, with these exceptions, which have the data set's own.
    They are EASE everywhere, TUNA on ImageNet-A, and all but RanPAC on ImageNet-R.
  - On ImageNet-R, the authors' configs for EASE and TUNA are for B0 Inc20, and run here in B0 Inc5.
  - EASE has no run on OmniBenchmark, where its authors use a variant with one adapter.
published:
  Zhou et al., EASE, CVPR 2024:
    SimpleCIL: {CIFAR: [81.26, 87.57], ImageNet-R: [54.55, 62.58]}
    APER: {CIFAR: [85.15, 90.65], ImageNet-R: [64.33, 72.35]}
    EASE: {CIFAR: [85.80, 91.51], ImageNet-R: [70.58, 78.31]}
