# This project's table of named tasks. Give the folder of cifar100-small and pacs-small as --data.root.
experiments:
  adaptor_bert: small/adaptor_bert
  classifier: small/classifier
  finetuning: {config: small/finetuning, seeds: [1, 2, 3]}
  hat: small/hat
  individual: small/individual
  lwf: {config: small/lwf, seeds: [1, 2, 3]}
  meat: small/meat
  piggyback: small/piggyback
set: [data/three_tasks, trainer.logger: false]
metrics: [final_average_accuracy, cumulative_average_accuracy, forgetting, stored_parameters]
bold: false
