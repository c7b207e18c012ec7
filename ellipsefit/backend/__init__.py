"""One interface to three kinds of array: NumPy on a CPU, torch on a GPU, and traced arrays for the ONNX export."""
