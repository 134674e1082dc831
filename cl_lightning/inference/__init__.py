"""A loaded run: predicting and exporting."""
