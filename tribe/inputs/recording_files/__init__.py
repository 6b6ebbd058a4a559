"""Read each format of measured fMRI. `inputs/recordings.py` chooses the reader."""
