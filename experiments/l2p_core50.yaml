# L2P on CORe50, with its CIFAR-100 recipe.
extends: [l2p_cifar.yaml, data/core50.yaml]
