# MEAT on DeiT-Ti and Places365: the paper's one recipe. Give --data.root.
extends: [meat_deit_tiny.yaml, data/places365.yaml]
