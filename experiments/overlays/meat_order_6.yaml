# Overlay: order 6 of MEAT's six data sets.
data:
  task_order: [imagenet, aircraft, cars, wikiart, cifar100, cub, sketches]
