"""From a source's images to tasks."""
