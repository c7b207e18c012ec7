"""Overlays, plots and the HTML report."""
