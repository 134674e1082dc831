# CODA-P on CIFAR-100, as a baseline of the HiDe-Prompt paper.
extends: ../coda_prompt_cifar.yaml
model:
  init_args:
    backbone: sup-21k
