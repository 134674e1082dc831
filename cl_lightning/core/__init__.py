"""The shared vocabulary: task, stage, batch, the boundary context, errors."""
