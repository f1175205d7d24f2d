"""Find the salient object in images and video."""
