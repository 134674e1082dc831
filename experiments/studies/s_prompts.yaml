# The S-Prompts paper's streams of domains. Give --data.root, and --only for its data set.
experiments:
  S-iPrompts: s_iprompts_{data}
  S-liPrompts: s_liprompts_{data}
data:
  core50: {}
  domainnet: {}
  cddb: {}
metrics: [pooled_accuracy]
notes: The authors' config for S-iPrompts cannot run, so it has the settings of S-liPrompts.
published:
  Wang, Huang and Hong, NeurIPS 2022:
    S-iPrompts: {core50: 83.13, domainnet: 50.62, cddb: 74.51}
    S-liPrompts: {core50: 89.06, domainnet: 67.78, cddb: 88.65}
