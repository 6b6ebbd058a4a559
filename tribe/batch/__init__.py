"""Many stimuli: finding them, keeping track of what is done, and keeping the devices busy."""
