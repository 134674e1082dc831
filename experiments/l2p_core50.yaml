# L2P on CORe50. The port has no recipe for it, so this is the one for CIFAR-100.
extends: [l2p_cifar.yaml, data/core50.yaml]
