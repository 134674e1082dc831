# ESN on Split DomainNet. --data.root holds the domains, and the lists of ESN's repository.
extends: esn_cifar.yaml
data:
  source: lists
  official_split: true
  augmentation:
    color_jitter: 0.0
