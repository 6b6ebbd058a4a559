"""Read users' own atlases. `opening.py` chooses the reader."""
