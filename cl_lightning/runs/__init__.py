"""What a run stores, and how it is opened again."""
