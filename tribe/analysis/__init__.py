"""Predictions -> findings: the strongest regions, contrasts, and agreement with recordings."""
