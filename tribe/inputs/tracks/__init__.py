"""Where a stimulus's frames and sound come from: a file, arrays, or the trials of a run.

`base.py` says what the video, audio and speech jobs may ask of a track. They know nothing else about it.
"""
