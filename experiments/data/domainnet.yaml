# DomainNet's six domains in turn. Give --data.root.
data:
  source: domainnet
  scenario: domain
  num_tasks: null
