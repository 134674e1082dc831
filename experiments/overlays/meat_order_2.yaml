# Overlay: order 2 of MEAT's six data sets.
data:
  task_order: [imagenet, cars, cifar100, cub, sketches, wikiart, aircraft]
