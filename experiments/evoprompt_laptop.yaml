# EvoPrompt on 20 classes of CIFAR-100 in 2 tasks, on ViT-Ti/16 at 112 px: a first run for a CPU.
extends: [evoprompt_cifar.yaml, overlays/laptop.yaml]
model:
  init_args:
    # Both suit short tasks on small images: see docs/evoprompt.md.
    prompt_length: 1
    first_task_epochs: 4
    epochs: 2
data:
  max_classes: 20
  max_images_per_class: 100
  max_test_images_per_class: null
  image_size: 112
  # The backbone's own normalisation. Without it, as in the paper, class means are held back too.
  mean: null
  std: null
