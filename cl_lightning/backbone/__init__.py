"""The one ViT wrapper, and weight loading."""
