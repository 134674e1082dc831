"""What a run shows: metrics.csv, Weights & Biases, progress and warnings."""
