# Each method with its own small recipe, unranked. Give cifar100-small as --data.root.
# Most are scored only at the end, since evaluating after every task takes a third longer.
# The rate in s_iprompts' own config is for six epochs on domains.
experiments:
  adapromptcl: {config: small/adapromptcl, trainer.evaluate_every_n_tasks: 10}
  aper: {config: small/aper, trainer.evaluate_every_n_tasks: 10}
  coda_prompt: {config: small/coda_prompt, trainer.evaluate_every_n_tasks: 10}
  dualprompt: {config: small/dualprompt, trainer.evaluate_every_n_tasks: 10}
  ease: {config: small/ease, trainer.evaluate_every_n_tasks: 10}
  esn: {config: small/esn, trainer.evaluate_every_n_tasks: 10}
  evoprompt: {config: small/evoprompt, seeds: [1, 2, 3]}
  evoprompt_plus: {config: small/evoprompt_plus, trainer.evaluate_every_n_tasks: 10}
  fecam: small/fecam
  ft_seq: {config: small/ft_seq, trainer.evaluate_every_n_tasks: 10}
  hide_lora: {config: small/hide_lora, seeds: [1, 2, 3]}
  hide_prompt: {config: small/hide_prompt, seeds: [1, 2, 3]}
  inflora: {config: small/inflora, trainer.evaluate_every_n_tasks: 10}
  joint: small/joint
  l2p: {config: small/l2p, trainer.evaluate_every_n_tasks: 10}
  lae: {config: small/lae, trainer.evaluate_every_n_tasks: 10}
  linear_probe: small/linear_probe
  nme: small/nme
  ranpac: small/ranpac
  ranpac_frozen: small/ranpac_frozen
  s_iprompts: {config: small/s_iprompts, trainer.evaluate_every_n_tasks: 10, model.lr: 0.01}
  s_prompt_plus_plus: {config: small/s_prompt_plus_plus, trainer.evaluate_every_n_tasks: 10}
  sd_lora: {config: small/sd_lora, trainer.evaluate_every_n_tasks: 10}
  slca: {config: small/slca, trainer.evaluate_every_n_tasks: 10}
  slow_lora: {config: small/slow_lora, model.epochs: 3, seeds: [1, 2, 3]}
  tuna: {config: small/tuna, trainer.evaluate_every_n_tasks: 10}
  vpt: {config: small/vpt, trainer.evaluate_every_n_tasks: 10}
set: [overlays/results, trainer.logger: false, trainer.novelty: false]
metrics: [final_average_accuracy, cumulative_average_accuracy, forgetting, stored_parameters]
bold: false
notes:
  - The rows are in alphabetical order, and their budgets differ. slow_lora has 3 epochs where the
    others have 2, the only augmentation, other positions, and far more tuning.
  - Rows without ± have one seed, and all runs share one class order. Rows without forgetting were
    scored only at the end.
  - joint is a linear head on the frozen feature, and no upper bound for a method that adapts it.
