import numpy as np
import pytest
from helpers import save_image

import ellipsefit as ef
from ellipsefit.batch.inputs import discover_inputs, read_source_frames
from ellipsefit.detection.options import Options

PIXELS = np.zeros((8, 8), np.uint8)


def create_images(directory, *names):
    return [save_image(directory / name, PIXELS) for name in names]


def get_names(*paths):
    return [file.name for file in discover_inputs(paths).files]


def test_a_directory_is_searched_recursively_in_natural_order(tmp_path):
    create_images(tmp_path, "frame10.png", "frame9.PNG", "sub/a.jpg", ".hidden.png", ".cache/b.png")
    (tmp_path / "notes.txt").write_text("text")
    assert get_names(tmp_path) == ["frame9.PNG", "frame10.png", "sub/a.jpg"]


def test_colliding_names_are_relative_to_the_common_parent(tmp_path):
    paths = create_images(tmp_path, "x/a.png", "y/a.png")
    assert get_names(*paths, paths[0]) == ["x/a.png", "y/a.png"]


def test_masks_are_skipped_with_a_warning_unless_named(tmp_path):
    _, mask_path, _ = create_images(tmp_path, "a.png", "a_cp_masks.png", "masks/a.png")
    inputs = discover_inputs([tmp_path])
    assert [file.name for file in inputs.files] == ["a.png"] and "2 segmentation masks" in inputs.warnings[0]
    assert get_names(mask_path) == ["a_cp_masks.png"] and get_names(tmp_path / "masks") == ["a.png"]


def test_a_directory_without_images_is_an_error(tmp_path):
    with pytest.raises(ef.EllipseFitError, match="no images or videos"):
        discover_inputs([tmp_path])


def test_a_python_argument_gives_the_files_and_errors_of_the_command(tmp_path):
    create_images(tmp_path, "1.png", "10.png")
    (tmp_path / "2.png").write_text("damaged")
    sources = read_source_frames(tmp_path, "images", Options())
    assert [(source.key, bool(source.error)) for source in sources] == [
        ("1.png", False),
        ("2.png", True),
        ("10.png", False),
    ]


def test_frames_of_arrays_do_not_alias_them():
    (source,) = read_source_frames([PIXELS], "images", Options())
    assert source.key == "0" and not np.shares_memory(source.frame.pixels, PIXELS)
    with pytest.raises(ef.EllipseFitError, match="`images=` must be"):
        next(read_source_frames(PIXELS, "images", Options()))
