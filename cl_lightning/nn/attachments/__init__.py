"""What methods add to the backbone's blocks."""
