"""Geometry: the fsaverage5 surface, and its projection into MNI152 volumes."""
