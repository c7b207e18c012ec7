"""Run an exported model with onnxruntime and NumPy alone.

ellipsefit export shipped model.onnx
python demos/run_onnx.py model.onnx
"""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this when it loads.

import numpy as np
import onnxruntime

y, x = np.indices((240, 320))
rotated = ((x - 150) + 1j * (y - 110)) * np.exp(-0.5j)
gray = np.where((rotated.real / 70) ** 2 + (rotated.imag / 40) ** 2 < 1, 200, 50).astype(np.uint8)

session = onnxruntime.InferenceSession(sys.argv[1])
params, scores, std = session.run(["params", "scores", "std"], {"image": np.dstack([gray] * 3)})

print("rendered: cx 150, cy 110, a 70, b 40, theta 0.5")
for values, errors, score in zip(params, std, scores, strict=True):
    fields = zip(("cx", "cy", "a", "b", "theta"), values, errors, strict=True)
    print("detected:", *(f"{name} {value:.3f} ± {error:.3f}," for name, value, error in fields), f"score {score:.2f}")
