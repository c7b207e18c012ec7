"""Check what a wheel holds, and run the README's examples in this directory with the package installed from it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image
from skimage import data

import ellipsefit as ef
from ellipsefit.data.synthetic import SyntheticScenes, write_scenes
from ellipsefit.data.synthetic.targets import render_target_views
from ellipsefit.io.images import write_image
from ellipsefit.io.video import open_video_writer

files = {info.filename: info.file_size for info in ZipFile(sys.argv[1]).infolist()}
assert all(re.match(r"ellipsefit(/|-.*\.dist-info/)", name) for name in files), "the wheel holds more than the package"
assert {"ellipsefit/py.typed", "ellipsefit/labeller/web/index.html"} <= files.keys()
assert {"ellipsefit/weights/rims-proposer.onnx", "ellipsefit/weights/fast.json"} <= files.keys()
assert sum(size for name, size in files.items() if "/weights/" in name) < 10e6
assert Path(ef.__file__).resolve().is_relative_to(Path.cwd()), "the checkout is imported, not the wheel"

Path("photos").mkdir()
for name in ("photo.jpg", "photos/coins.png"):
    Image.fromarray(data.coins()).save(name)
np.savetxt("points.csv", ef.Ellipses.from_params([50, 40, 30, 20, 1]).outline()[0], delimiter=",", header="x,y")
for index, view in enumerate(render_target_views(4)):
    write_image(f"views/{index}.png", view)
with open_video_writer(Path("eye.mp4"), "") as add:
    for shift in range(5):
        add(np.dstack([data.coins()[:100, shift : shift + 80]] * 3), shift / 25)
write_scenes(SyntheticScenes(12), "my_data")
write_scenes(SyntheticScenes(4, seed=1), "held_out")

readme = (Path(__file__).parent.parent / "README.md").read_text("utf-8")
for block in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
    subprocess.run([sys.executable, "-c", block], check=True)
for line in re.findall(
    r"^ellipsefit (?!label)[a-z]+ .*", "".join(re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)), re.MULTILINE
):
    print("$", line, flush=True)
    subprocess.run(
        [sys.executable, "-m", *shlex.split(line.replace("--minutes 10", "--minutes 0.1"), comments=True)], check=True
    )
