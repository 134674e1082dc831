# Overlay: order 4 of MEAT's six data sets.
data:
  task_order: [imagenet, wikiart, cifar100, sketches, cub, aircraft, cars]
