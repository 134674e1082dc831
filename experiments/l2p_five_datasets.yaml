# L2P on 5-datasets: the recipe of the PyTorch port.
extends: [l2p_cifar.yaml, data/five_datasets.yaml]
model:
  init_args:
    train_selection: task_slots
    prompt_length: 10
    top_k: 4
    key_weight: 0.5
