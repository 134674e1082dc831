# The EvoPrompt paper's online streams, and CORe50. Give --data.root.
experiments:
  FT-seq: {config: "ft_seq_{data}", only: [cifar, imagenet_r]}
  NME-seq: {config: "nme_{data}", only: [core50]}
  EvoPrompt-S: evoprompt_s_{data}
  EvoPrompt: evoprompt_{data}
data:
  cifar: overlays/online
  imagenet_r: overlays/online
  core50: {}
seeds: [1, 2, 3]
notes: EvoPrompt-S has no released config. Its size is inferred from the published parameter count.
published:
  Kurniawan et al., AAAI 2024:
    FT-seq: {cifar: 35.39, imagenet_r: 7.51}
    NME-seq: {core50: 78.20}
    EvoPrompt-S: {cifar: 84.23, imagenet_r: 73.56, core50: 94.77}
    EvoPrompt: {cifar: 84.72, imagenet_r: 74.05, core50: 95.27}
