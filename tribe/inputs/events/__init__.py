"""Read the design of an experiment: an events table, or a folder with a subfolder for each condition."""
