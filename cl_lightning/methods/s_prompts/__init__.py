"""S-Prompts, with linear classifiers (S-iPrompts) or with CLIP's text tower (S-liPrompts)."""
