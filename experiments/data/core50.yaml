# CORe50: eight domains in turn, always tested on the three others. Give --data.root.
data:
  source: core50
  scenario: domain
  num_tasks: null
