# Overlay: a domain-incremental stream, with one task for each domain folder.
data:
  scenario: domain
  num_tasks: null
