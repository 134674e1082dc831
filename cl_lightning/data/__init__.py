"""Sources (where images are), streams (how they are cut into tasks) and loaders."""
