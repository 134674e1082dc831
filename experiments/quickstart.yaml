# A small HiDe-Prompt on the handwritten digits, in under three minutes on two CPU cores.
extends: [small/hide_prompt.yaml, overlays/discriminant.yaml]
model:
  callbacks:
    tii: {epochs: 100} # an epoch of replay has only one step for each old class
data:
  source: digits
  num_tasks: 2
  max_images_per_class: 110
