# EvoPrompt on domain folders at 84 px, tuned on PACS. Give --data.root.
extends: [evoprompt.yaml, ../overlays/domains.yaml]
model:
  init_args:
    epochs: 8
    head_lr: 0.002
    domain_reduce: max # other domains' rows would outvote those that know sketches
    callbacks:
      fusion:
        alpha: 0.5
data:
  augmentation:
    min_crop_area: 0.6
    flip: 0.5
