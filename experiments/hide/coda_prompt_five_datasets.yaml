# CODA-P on 5-datasets. No recipe was released, so this is the one for CIFAR-100.
extends: coda_prompt_cifar.yaml
model:
  init_args:
    components_per_task: 20 # a pool of 100 over 5 tasks
data:
  source: five_datasets
  num_tasks: 5
