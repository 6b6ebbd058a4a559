"""Video, sound and image files -> samples and frames."""
