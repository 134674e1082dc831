# HiDe-Prompt on CUB-200 in 10 tasks: the authors' recipe for iBOT-21K.
extends: hide_prompt_cub.yaml
model:
  init_args:
    backbone: ibot-21k
    callbacks:
      tii: {image_lr: 4.6875e-5}
