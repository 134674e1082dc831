# This project's table of named tasks. Give the folder of cifar100-small and pacs-small as --data.root.
experiments:
  adaptor_bert: small/adaptor_bert
  meat: small/meat
  piggyback: small/piggyback
  classifier: small/classifier
  hat: small/hat
  individual: small/individual
  lwf: {config: small/lwf, seeds: [1, 2, 3]}
  finetuning: {config: small/finetuning, seeds: [1, 2, 3]}
set: [data/three_tasks, trainer.logger: false]
metrics: [final_average_accuracy, cumulative_average_accuracy, forgetting, minutes, stored_parameters]
