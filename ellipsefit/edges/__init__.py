"""Sub-pixel measurement of rims, by fitting a model of the blurred edge to the image's intensities.

`solver.fit_edges` is the entry point. Every function accepts NumPy arrays, torch tensors and traced arrays, and
computes in float32. In the shapes, N counts ellipses, K the 32 sectors of a rim, and S the samples of a profile.
"""
