# Overlay: order 1 of MEAT's six data sets.
data:
  task_order: [imagenet, cub, cars, aircraft, wikiart, sketches, cifar100]
