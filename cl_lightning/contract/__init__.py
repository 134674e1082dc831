"""The contract that every method keeps, as tests that run offline on a tiny ViT."""
