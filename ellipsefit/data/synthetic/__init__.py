"""Synthetic scenes with exact labels."""

from ellipsefit.data.synthetic.scenes import SyntheticScenes, write_scenes

__all__ = ["SyntheticScenes", "write_scenes"]
