"""The model directory: its files, its ONNX graphs, and the migration of earlier formats."""
