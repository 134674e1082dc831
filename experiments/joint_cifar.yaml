# The upper bound on CIFAR-100: FT-seq's recipe on all classes at once.
extends: data/cifar100.yaml
model:
  class_path: cl_lightning.JointTraining
data:
  num_tasks: 1 # with more, it trains again on all data so far after each
