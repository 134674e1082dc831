# The MEAT paper's main table, on DeiT-Ti, in the first of its six orders. Give --data.root.
experiments:
  Individual: meat/individual
  Classifier: meat/classifier
  LwF: meat/lwf
  Piggyback: meat/piggyback
  HAT: meat/hat
  Adaptor-Bert: meat/adaptor_bert
  MEAT: meat_deit_tiny
seeds: [226, 580, 1028, 2685, 3486]
metrics:
  - accuracy/cub
  - accuracy/cars
  - accuracy/aircraft
  - accuracy/wikiart
  - accuracy/sketches
  - accuracy/cifar100
published:
  Xue et al., CVPR 2022, as means over all six orders:
    Individual: [75.13, 69.82, 70.00, 72.13, 73.50, 83.85]
    Classifier: [46.05, 16.27, 14.35, 38.64, 30.64, 66.05]
    LwF: [59.03, 39.39, 38.87, 46.88, 53.17, 69.79]
    Piggyback: [60.65, 44.87, 45.58, 62.42, 69.07, 71.18]
    HAT: [68.34, 50.57, 46.71, 61.84, 65.49, 70.67]
    Adaptor-Bert: [66.03, 45.50, 41.28, 57.04, 69.21, 75.21]
    MEAT: [71.16, 53.42, 52.69, 64.63, 70.73, 78.13]
