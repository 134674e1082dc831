# NME-seq on ImageNet-R in 10 tasks, as in the EvoPrompt paper.
extends: [nme_cifar.yaml, data/imagenet_r.yaml]
