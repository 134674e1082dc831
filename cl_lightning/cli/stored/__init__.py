"""The commands that open a stored run."""
