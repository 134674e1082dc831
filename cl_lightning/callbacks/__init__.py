"""Work at task boundaries."""
