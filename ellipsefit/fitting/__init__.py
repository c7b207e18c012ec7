"""Fitting ellipses to points and to masks."""
