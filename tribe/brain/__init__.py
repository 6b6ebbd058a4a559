"""Geometry: the surface and the subcortex, their regions, and their projection into MNI152 volumes."""
