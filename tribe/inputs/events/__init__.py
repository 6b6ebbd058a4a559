"""Read the trials of an experiment from an events table."""
