# Three named tasks, from ten CIFAR-100 classes, digits and PACS sketches. See docs/meat.md.
data:
  source: datasets
  scenario: task
  num_tasks: null
  datasets:
    - {name: cifar, path: cifar100-small, classes: 10}
    - {name: digits, source: digits, max_images_per_class: 50}
    - {name: sketch, path: pacs-small/sketch}
  image_size: 56
