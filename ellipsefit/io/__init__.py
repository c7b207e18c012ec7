"""Decoding of images, video and tables, and atomic file output."""
