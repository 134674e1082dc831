# Overlay: order 5 of MEAT's six data sets.
data:
  task_order: [imagenet, sketches, cub, aircraft, cars, cifar100, wikiart]
