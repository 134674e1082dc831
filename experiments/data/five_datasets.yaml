# SVHN, MNIST, CIFAR-10, notMNIST and Fashion-MNIST as 5 tasks.
extends: plain_cifar100.yaml
data:
  source: five_datasets
  num_tasks: 5
