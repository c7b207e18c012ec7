"""Analyses of detected ellipses: size distributions, tracking, camera calibration and plane rectification."""
