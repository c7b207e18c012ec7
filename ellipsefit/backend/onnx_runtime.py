"""The package's only import of ONNX Runtime, whose builds upload telemetry unless it is turned off before they load."""

import os

TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"

os.environ.setdefault(TELEMETRY_VARIABLE, "1")

import onnxruntime  # noqa: E402

__all__ = ["onnxruntime"]
