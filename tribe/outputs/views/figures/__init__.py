"""Figures for papers: matplotlib lays them out, and `raster.py` draws their brains."""
