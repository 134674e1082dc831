# A Weights & Biases sweep that tunes EvoPrompt on the validation split. No test image is opened.
#
#   wandb sweep --project cl-lightning cluster/sweep.yaml
#   wandb agent ENTITY/cl-lightning/SWEEP_ID
#
# Any flag of `fit` can be a parameter.
program: cl-lightning
command:
  - ${env}
  - ${program}
  - fit
  - --config=evoprompt_cifar
  - --config=overlays/validation
  - --trainer.evaluate_every_n_tasks=10
  - ${args}
method: bayes
run_cap: 30
metric:
  name: stream/final_average_accuracy
  goal: maximize
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.0005
    max: 0.02
  model.prompt_length:
    values: [1, 2, 5]
  model.callbacks.fusion.alpha:
    min: 0.1
    max: 0.9
