"""Multi-object tracking.

`tracks` holds the motion model, `association` matches detections to it, and `tracker` manages each track's lifetime;
none of them reads an image. `schedule` decides when to detect, `stream` selects the reported tracks, `measurement`
measures them, and `job` writes them to files.
"""
