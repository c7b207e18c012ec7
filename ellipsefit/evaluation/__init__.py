"""Matching detections to labels, and evaluating a detector on a dataset."""
