"""Image preprocessing: normalization, linearization, inpainting and resampling."""
