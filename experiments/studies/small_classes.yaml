# This project's table of new classes, sized for a CPU. Give cifar100-small as --data.root.
experiments:
  ranpac: small/ranpac
  best: {config: small/best, seeds: [1, 2, 3]}
  hide_prompt: {config: small/hide_prompt, seeds: [1, 2, 3]}
  evoprompt: {config: small/evoprompt, seeds: [1, 2, 3]}
  ranpac_frozen: small/ranpac_frozen
  nme: small/nme
  linear_probe: small/linear_probe
  joint: small/joint
  # Evaluating after every task would make these runs a third longer.
  lae: {config: small/lae, trainer.evaluate_every_n_tasks: 10}
  vpt: {config: small/vpt, trainer.evaluate_every_n_tasks: 10}
  inflora: {config: small/inflora, trainer.evaluate_every_n_tasks: 10}
  s_prompt_plus_plus: {config: small/s_prompt_plus_plus, trainer.evaluate_every_n_tasks: 10}
  dualprompt: {config: small/dualprompt, trainer.evaluate_every_n_tasks: 10}
  adapromptcl: {config: small/adapromptcl, trainer.evaluate_every_n_tasks: 10}
  l2p: {config: small/l2p, trainer.evaluate_every_n_tasks: 10}
  coda_prompt: {config: small/coda_prompt, trainer.evaluate_every_n_tasks: 10}
  slca: {config: small/slca, trainer.evaluate_every_n_tasks: 10}
  esn: {config: small/esn, trainer.evaluate_every_n_tasks: 10}
  ft_seq: {config: small/ft_seq, trainer.evaluate_every_n_tasks: 10}
  # Its config's rate is for six epochs on domains.
  s_iprompts: {config: small/s_iprompts, trainer.evaluate_every_n_tasks: 10, model.lr: 0.01}
set: [overlays/results, trainer.logger: false]
metrics: [final_average_accuracy, cumulative_average_accuracy, forgetting, minutes, stored_parameters]
