"""Find rendered droplets, and the coins and the rims of a cup in two of scikit-image's photos, and draw them."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import ellipsefit as ef
from ellipsefit.data.synthetic import SyntheticScenes

output_directory = Path(sys.argv[1] if sys.argv[1:] else "out")
output_directory.mkdir(parents=True, exist_ok=True)

overlays = []
droplets = SyntheticScenes(7, 448, kinds={"droplets": 1})[6].image
for photo, objects in ((droplets, True), (data.coins(), True), (data.coffee(), False)):
    ellipses = ef.detect(photo, objects=objects)
    print(ellipses, end="\n\n")
    scale = 480 / len(photo)
    resized = Image.fromarray(photo).resize((round(photo.shape[1] * scale), 480), Image.Resampling.LANCZOS)
    overlays.append(ef.draw(resized, ellipses.resize(scale), line_width=2))
Image.fromarray(np.hstack(overlays)).save(output_directory / "demo.jpg", quality=88)
print(f"Wrote {output_directory / 'demo.jpg'}")
