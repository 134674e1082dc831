# Overlay: two nodes of 8 A100s, under srun or torchrun. For more, give --trainer.num_nodes.
extends: a100_node.yaml
trainer:
  num_nodes: 2
