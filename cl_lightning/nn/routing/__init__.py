"""Finding an image's task, and grouping tasks."""
