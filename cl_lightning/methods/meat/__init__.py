"""MEAT: the method, its gates on tokens and weights, and their picture."""
