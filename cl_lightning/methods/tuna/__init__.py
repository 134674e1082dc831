"""TUNA: the method and the alignment of its cosine head."""
