"""Train on a data set directory, evaluate the result, and draw it over the labels."""

import argparse
import tempfile
from pathlib import Path

from PIL import Image

import ellipsefit as ef
from ellipsefit.data.synthetic import SyntheticScenes, write_scenes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, nargs="?", default=Path("out"))
parser.add_argument("--data", type=Path, help="a directory with train/ and val/; by default a few synthetic scenes")
parser.add_argument("--minutes", type=float, default=0.2)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    data = arguments.data or Path(scratch)
    if not arguments.data:
        write_scenes(SyntheticScenes(80, seed=1), data / "train")
        write_scenes(SyntheticScenes(12, seed=2), data / "val")

    detector = ef.train(data, arguments.out / "demo-run", minutes=arguments.minutes, overwrite=True)
    result = ef.evaluate(detector, data / "val", iou=0.5)
    print(result)

    image = data / "val" / "images" / (name := result.names[0])
    Image.fromarray(ef.draw(image, detector.detect(image), labels=result.labels[name])).save(
        arguments.out / "trained.png"
    )
    print(f"Wrote {arguments.out / 'trained.png'}")
