# Overlay: order 3 of MEAT's six data sets.
data:
  task_order: [imagenet, aircraft, cars, sketches, cifar100, wikiart, cub]
