"""The accuracy matrix, what is derived from it, and class distances."""
