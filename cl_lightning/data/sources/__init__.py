"""Where images are. Each source returns a `Catalog`."""
