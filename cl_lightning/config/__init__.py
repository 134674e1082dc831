"""Finding and composing configs, and naming their mistakes."""
