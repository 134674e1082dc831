# ESN on 5-Datasets, in its paper's order.
extends: esn_cifar.yaml
model:
  init_args:
    epochs: 10
data:
  source: datasets
  num_tasks: null
  datasets:
    - {name: cifar10, source: cifar10}
    - {name: mnist, source: mnist}
    - {name: not_mnist, source: not_mnist}
    - {name: fashion_mnist, source: fashion_mnist}
    - {name: svhn, source: svhn}
