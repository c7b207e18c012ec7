from pathlib import Path

import numpy as np
import pytest
from helpers import load_sample_photos, make_dataset, render_ellipses, render_mask, save_image

import ellipsefit as ef
from ellipsefit.data.dataset import Item, load_dataset, read_items
from ellipsefit.data.splits import load_splits, split_train_validation
from ellipsefit.labels.index import ImageIndex
from ellipsefit.labels.recognition import find_label_sources

HEADER = "image,cx,cy,a,b,theta\n"
REGIONS_HEADER = "image,frame,left,top,right,bottom\n"
BLANK = np.zeros((20, 30), np.uint8)


def create_dataset(directory, images, names):
    for name in images:
        save_image(directory / "images" / name, BLANK)
    (directory / "labels.csv").write_text(HEADER + "".join(f"{name},5,5,3,2,0\n" for name in names))
    return load_dataset(directory)


@pytest.mark.parametrize("name", ["day/a.png", "a.png", "day/a", "C:\\data\\images\\day\\a.png"])
def test_names_are_matched_to_files(tmp_path, name):
    dataset = create_dataset(tmp_path, ["day/a.png", "b.png"], [name])
    assert [item.key for item in dataset.items] == ["day/a.png"]
    assert "left out 1 images" in dataset.summary


@pytest.mark.parametrize(
    ("name", "cause"), [("c.png", "is not in"), ("a.png", "could be the image"), ("images/x/a.png", "under two names")]
)
def test_a_missing_or_ambiguous_image_names_its_row(tmp_path, name, cause):
    with pytest.raises(ef.EllipseFitError, match=rf"labels\.csv: row 3: .*{cause}"):
        create_dataset(tmp_path, ["x/a.png", "y/a.png"], ["x/a.png", name])


def test_two_label_files_must_agree(tmp_path):
    labels = ef.read_labels(make_dataset(tmp_path, 2))
    ef.write_labels(tmp_path / "cvat.xml", labels)
    assert len(load_dataset(tmp_path).items) == 3
    ef.write_labels(tmp_path / "cvat.xml", labels | {"0.png": labels["0.png"][:1]})
    with pytest.raises(ef.EllipseFitError, match="differ; choose one with `labels=`"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, "cvat.xml").items[0].ellipses) == 1


def test_yolo_layout(tmp_path):
    for part in ("train", "val"):
        for name in ("a.png", "background.png"):
            save_image(tmp_path / "images" / part / name, BLANK)
        (tmp_path / "labels" / part).mkdir(parents=True)
        (tmp_path / "labels" / part / "a.txt").write_text("0 .1 .1 .9 .1 .9 .5 .1 .5")
    (tmp_path / "data.yaml").write_text("names: [no]")
    for part in ("train", "val"):
        assert {item.key: list(item.ellipses.classes) for item in load_splits(tmp_path, [part])[part].items} == {
            "a.png": ["no"],
            "background.png": [],
        }


def test_an_image_resized_since_labelling_is_rejected(tmp_path):
    save_image(tmp_path / "a.png", BLANK)
    (tmp_path / "x.xml").write_text('<annotations><image name="a.png" width="60" height="40"/></annotations>')
    with pytest.raises(ef.EllipseFitError, match="30 x 20 pixels, but was labelled at 60 x 40"):
        list(read_items(load_dataset(tmp_path).items))


def test_results_and_unrelated_files_beside_the_labels(cli, tmp_path):
    make_dataset(tmp_path, 2)
    cli("detect", tmp_path / "images", "--out", tmp_path / "results.csv")
    for name, content in {"notes.txt": b"caf\xe9", "log.csv": b"", "README.txt": b"Cells\n2024\n"}.items():
        (tmp_path / name).write_bytes(content)
    assert "4 shapes on 3 images" in load_dataset(tmp_path).summary
    (tmp_path / "annotations.xml").write_text("<annotations>")
    with pytest.raises(ef.EllipseFitError, match=r"annotations\.xml"):
        load_dataset(tmp_path)


def test_splits_inside_the_image_directory(tmp_path):
    create_dataset(tmp_path, *[["train2017/a.png", "val2017/a.png"]] * 2)
    assert [part.items[0].key for part in load_splits(tmp_path, ["train", "val"]).values()] == [
        "train2017/a.png",
        "val2017/a.png",
    ]


def test_splits_stay_apart_in_results_and_conversions(cli, tmp_path):
    for seed, part in enumerate(("train", "test")):
        make_dataset(tmp_path / "set" / part, 1, ["cell"], seed)
    cli("detect", tmp_path / "set", "--out", tmp_path / "results.xml")
    assert ef.evaluate(tmp_path / "results.xml", tmp_path / "set").f == 1
    assert {"train/images/0.png", "test/images/0.png"} < ef.read_labels(tmp_path / "set").keys()


def test_a_skipped_shape_is_never_background(tmp_path):
    ellipse = '<ellipse cx="5" cy="5" rx="3" ry="2"/>'
    shapes = {"a.png": "<box/>", "b.png": "", "c.png": f"{ellipse}<points/>", "d.png": f"{ellipse}<tag/>"}
    for name in shapes:
        save_image(tmp_path / name, BLANK)
    images = "".join(f'<image name="{name}">{content}</image>' for name, content in shapes.items())
    (tmp_path / "x.xml").write_text(f"<annotations>{images}</annotations>")
    (tmp_path / "regions.csv").write_text(REGIONS_HEADER + "c.png,,0,0,20,20")
    dataset = load_dataset(tmp_path)
    assert [item.key for item in dataset.items] == ["b.png", "d.png"]
    assert "left out 2 images with a skipped shape" in dataset.summary
    ef.write_labels(tmp_path / "x.csv", ef.read_labels(tmp_path))
    assert list(ef.read_labels(tmp_path / "x.csv")) == ["b.png", "c.png", "d.png"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,frame,left,top,right,bottom\na.png,,0,0,9,9", "needs the columns image, left"),
        ("image,x0,y0,x1,y1\na.png,0,0,9,9", "needs the columns image, left"),
        ("a.png,,0,0,9,9", "needs the columns image, left"),
        (REGIONS_HEADER + "A.png,,0,0,9,9", "the image 'A.png' is not in"),
        (REGIONS_HEADER + "a.png,1,0,0,9,9", "regions for frame 1 of 'a.png'"),
        (REGIONS_HEADER + "a.png,0.5,0,0,9,9", "row 2: the frame must be an integer"),
        (REGIONS_HEADER + ",,0,0,9,9", "row 2: the image's name is missing"),
        (REGIONS_HEADER + "a.png,,9,0,0,9", "row 2: a region needs left < right"),
    ],
)
def test_invalid_regions_are_an_error(tmp_path, text, cause):
    (tmp_path / "regions.csv").write_text(text)
    with pytest.raises(ef.EllipseFitError, match=rf"regions\.csv: .*{cause}"):
        create_dataset(tmp_path, ["a.png"], ["a.png"])


def test_regions_are_matched_to_images_like_labels(tmp_path):
    (tmp_path / "regions.csv").write_text(REGIONS_HEADER + "images/a.png,,0,0,9,9\na,,10,0,19,9\nunlabelled.png")
    (item,) = create_dataset(tmp_path, ["a.png", "unlabelled.png"], ["a.png"]).items
    assert item.regions.tolist() == [[0, 0, 9, 9], [10, 0, 19, 9]]


def test_regions_above_the_splits_are_an_error(tmp_path):
    create_dataset(tmp_path / "train", ["a.png"], ["a.png"])
    (tmp_path / "regions.csv").write_text(REGIONS_HEADER + "a.png,,0,0,9,9")
    with pytest.raises(ef.EllipseFitError, match="move it beside its labels"):
        load_splits(tmp_path, ["train"])


def test_labels_may_be_named_regions_csv(tmp_path):
    save_image(tmp_path / "a.png", BLANK)
    (tmp_path / "regions.csv").write_text(HEADER + "a.png,5,5,3,2,0")
    assert [len(item.ellipses) for item in load_dataset(tmp_path).items] == [1]


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_photo_that_is_named_like_a_mask_is_an_image(tmp_path, suffix):
    params = [40, 30, 12, 8, 0]
    names = [f"cell_label{suffix}", "cell.png"]
    for photo in (*load_sample_photos()[:3], render_ellipses(params)):
        for name in names:
            save_image(tmp_path / name, photo)
        assert set(ImageIndex(tmp_path).names) == set(names) and find_label_sources(tmp_path) == ([], [])
    save_image(tmp_path / "cell_mask.png", render_mask(params, (120, 160)))
    assert [item.key for item in load_dataset(tmp_path).items] == ["cell.png"]


def test_a_directory_that_is_named_for_masks_may_hold_photos(tmp_path):
    path = save_image(tmp_path / "face_masks" / "a.png", load_sample_photos()[0])
    assert find_label_sources(path.parent) == ([], [])
    save_image(path.rename(path.with_name("b.png")), render_mask([40, 30, 12, 8, 0], (120, 160)))
    assert ef.read_labels(path.parent).format == "masks"


def test_a_mask_must_have_its_image_size(tmp_path):
    save_image(tmp_path / "a.PNG", BLANK)
    save_image(tmp_path / "a_mask.png", BLANK[::2, ::2])
    with pytest.raises(ef.EllipseFitError, match="labelled at 15 x 10"):
        list(read_items(load_dataset(tmp_path).items))


@pytest.mark.parametrize("lengths", [(30, 30), (50, 8, 9, 40), (20,) * 9])
@pytest.mark.parametrize("seed", range(3))
def test_a_videos_frames_stay_in_one_split(lengths, seed):
    ellipses = ef.Ellipses.from_params([5, 5, 3, 2, 0])
    items = [Item(f"{k}#{n}", Path(f"{k}.mp4"), n, ellipses) for k, length in enumerate(lengths) for n in range(length)]
    training, validation = ({item.path for item in part} for part in split_train_validation(items, seed))
    assert training and validation and not training & validation
    assert all(split_train_validation(items[: lengths[0]], seed))
