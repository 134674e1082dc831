"""From a name to a backbone with its weights."""
