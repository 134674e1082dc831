# This project's ranked table, in which all rows have one budget. Give cifar100-small as --data.root.
# Each search tries the config's own rate, and about a third and three times as much.
experiments:
  EvoPrompt: {config: small/evoprompt, search: {model.lr: [0.0015, 0.005, 0.015]}}
  EvoPrompt with a discriminant:
    config: small/evoprompt_plus
    search: {model.lr: [0.0015, 0.005, 0.015]}
  HiDe-Prompt: {config: small/hide_prompt, search: {model.lr: [0.01, 0.03, 0.1]}}
  AdaPromptCL:
    config: small/adapromptcl
    # The warm-up trains on the images too, so it takes one of the two epochs.
    model.warmup_epochs: 1
    model.epochs: 1
    search: {model.lr: [0.004, 0.0125, 0.04]}
  DualPrompt: {config: small/dualprompt, search: {model.lr: [0.01, 0.03, 0.1]}}
  RanPAC: {config: small/ranpac, search: {model.lr: [0.1, 0.3, 1.0]}}
  SlowLoRA: small/slow_lora
  Class means: small/nme
  Replay: small/replay
  Upper bound: {config: small/upper_bound, reference: true, search_from: SlowLoRA}
search: {model.lr: [8.0e-5, 2.5e-4, 8.0e-4]}
# The first three tasks, as Chaudhry et al. (ICLR 2019) choose settings.
search_on: {data.max_classes: 30, data.num_tasks: 3}
set:
  data.class_order: numpy
  data.batch_size: 16
  trainer.logger: false
  trainer.novelty: false
  trainer.diagnostics: false
  trainer.limit_val_batches: 0
  trainer.keep_checkpoints: 0
equal:
  epochs: 2
  augmentation: {}
  images: {image_size: 70, position_span: 0.5}
  trials: 3
seeds: [1, 2, 3]
metrics:
  - final_average_accuracy
  - cumulative_average_accuracy
  - forgetting
  - cost/train_gflops
  - cost/test_gflops_per_image
  - cost/stored_bytes
against: SlowLoRA
ranked: true
notes:
  - Only the learning rate is searched here, on the first three tasks. SlowLoRA's other settings,
    and the positions that all rows share, were chosen earlier, on validation images of these
    classes and with far more trials than any other method has had.
  - By their design, RanPAC trains on the first task only, and AdaPromptCL's first task has only
    the warm-up.
  - The upper bound is SlowLoRA's adapter and classifier, with its rate and epochs.
  - Replay trains an adapter like SlowLoRA's and a linear head, with a buffer of 500 old images.
