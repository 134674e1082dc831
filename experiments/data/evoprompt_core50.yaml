# CORe50, with the transforms of EvoPrompt's released code. Give --data.root.
extends: [cifar100.yaml, core50.yaml]
data:
  crop_fraction: 0.875 # 224 of 256
  # Of its three data sets, the released code normalises only this one.
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
