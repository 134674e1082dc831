# CDDB-Hard: real against fake, from five generators in turn. Give --data.root.
data:
  source: datasets
  official_split: true
  scenario: domain
  num_tasks: null
  datasets: [{name: gaugan}, {name: biggan}, {name: wild}, {name: whichfaceisreal}, {name: san}]
  augmentation:
    color_jitter: 1.0
    jitter_strength: [0.247, 0.0, 0.0, 0.0] # brightness alone, by 63/255
