# NME-seq on CORe50, with its CIFAR-100 recipe.
extends: [nme_cifar.yaml, data/core50.yaml]
