"""Prediction -> pictures, movies and pages, with no OpenGL or display."""
