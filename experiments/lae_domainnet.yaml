# LAE on DomainNet's classes in 5 tasks, with all domains pooled: the paper's recipe.
extends: lae_imagenet_r.yaml
data:
  source: domainnet
  num_tasks: 5
