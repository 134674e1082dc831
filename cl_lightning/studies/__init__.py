"""Many runs from one file: a search on validation images, then seeds on test images."""
