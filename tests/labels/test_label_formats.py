"""One ellipse on a 300x200 image, with each format's numbers derived from its specification."""

import json
import os
import struct
import sys
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import roifile
import tifffile
from helpers import assert_same_ellipses, render_mask, sample_arc, save_image
from numpy.testing import assert_allclose
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import ellipsefit as ef

PARAMS = [120, 80, 50, 20, np.pi / 6]
CORNERS = np.array([[87.20, 38.18], [173.80, 88.18], [153.80, 122.82], [67.20, 72.82]])
RIM = sample_arc(PARAMS, 24) + 0.5
MASK = render_mask(PARAMS, (200, 300))
YOLO_LINE = "1 " + " ".join(map(str, (CORNERS / [300, 200]).ravel()))
STUDIO = {"x": 40.167, "y": 40.25, "radiusX": 16.667, "radiusY": 10, "rotation": 30}
STUDIO_SIZE = {"original_width": 300, "original_height": 200}
CVAT = '<annotations><image name="a.png"><{} label="cell"/></image></annotations>'
VIA = {"name": "ellipse", "cx": 120.5, "cy": 80.5, "rx": 50, "ry": 20, "theta": 0.524}


def make_studio_export(*results):
    return [{"data": {"img": "/data/upload/3/0a1b2c3d-a.png"}, "annotations": [{"result": results}]}]


def make_via_export(shape, **attributes):
    region = {"shape_attributes": shape, "region_attributes": attributes or {"kind": "cell"}}
    return {"a.png123": {"filename": "a.png", "regions": [region]}}


def make_labelme_export(kind, points):
    return {
        "imagePath": "images\\a.png",
        "shapes": [{"label": "cell", "shape_type": kind, "points": np.asarray(points).tolist()}],
    }


def make_coco_export(**annotation):
    images = [{"id": 7, "file_name": "a.png", "width": 300, "height": 200}]
    return {
        "images": images,
        "categories": [{"id": 3, "name": "cell"}],
        "annotations": [{"image_id": 7, "category_id": 3, **annotation}],
    }


def compute_run_lengths(mask):
    return np.diff([0, *np.flatnonzero(np.diff(mask.ravel("F"))) + 1, mask.size]).tolist()


def pack_roi(kind, subtype=0, bounds=(0, 0, 0, 0), floats=(0, 0, 0, 0), ratio=0):
    return struct.pack(">4shBx4hH4f14xhhf8x", b"Iout", 228, kind, *bounds, 0, *floats, subtype, 0, ratio)


OUTPUT_NAMES = {"csv": "x.csv", "cvat": "x.xml", "yolo": "x", "imagej": "x"}
OUTPUT_NAMES |= dict.fromkeys(("json", "label-studio", "coco"), "x.json")
FILES = {
    "cvat": (
        "x.xml",
        '<annotations><image name="a.png" width="300" height="200">'
        '<ellipse label="cell" cx="120.5" cy="80.5" rx="20" ry="50" rotation="120"/></image></annotations>',
    ),
    "label studio": (
        "x.json",
        make_studio_export({"type": "ellipselabels", **STUDIO_SIZE, "value": STUDIO | {"ellipselabels": ["cell"]}}),
    ),
    "label studio, split and unsized": (
        "x.json",
        make_studio_export(
            {"id": "k", "type": "ellipse", "value": STUDIO},
            {"id": "k", "type": "labels", "value": {"labels": ["cell"]}},
        ),
    ),
    "label studio min": (
        "x.json",
        [
            {
                "image": "/data/local-files/?d=set/a.png",
                "annotation_id": 1,
                "tag": [STUDIO | STUDIO_SIZE | {"ellipselabels": ["cell"]}],
            }
        ],
    ),
    "via": ("x.json", make_via_export(VIA)),
    "via project": (
        "x.json",
        {
            "_via_img_metadata": make_via_export(
                {"name": "polygon", "all_points_x": list(RIM[:, 0]), "all_points_y": list(RIM[:, 1])}
            )
        },
    ),
    "via csv": (
        "x.csv",
        '#filename,region_count,region_shape_attributes,region_attributes\na.png,1,"{}","{{""kind"":{{""cell"":true}}}}"'.format(
            json.dumps(VIA).replace('"', '""')
        ),
    ),
    "labelme polygon": ("a.json", make_labelme_export("polygon", RIM)),
    "labelme box": ("a.json", make_labelme_export("oriented_rectangle", CORNERS)),
    "coco polygon": ("x.json", make_coco_export(segmentation=[RIM.ravel().tolist()])),
    "coco halves": (
        "x.json",
        make_coco_export(
            segmentation=[(sample_arc(PARAMS, 90, 180, start) + 0.5).ravel().tolist() for start in (0, np.pi)]
        ),
    ),
    "coco rotated": ("x.json", make_coco_export(bbox=[70.5, 60.5, 100, 40], attributes={"rotation": 30})),
    "cvat box": ("x.xml", CVAT.format('box xtl="70.5" ytl="60.5" xbr="170.5" ybr="100.5" rotation="30"')),
    "cvat mask": (
        "x.xml",
        CVAT.format(f'mask left="0" top="0" height="200" rle="{str(compute_run_lengths(MASK.T))[1:-1]}"'),
    ),
    "coco box": ("x.json", make_coco_export(bbox=[120.5, 80.5, 100, 40, -30])),
    "coco counts": (
        "x.json",
        make_coco_export(iscrowd=1, segmentation={"size": [200, 300], "counts": compute_run_lengths(MASK)}),
    ),
    "coco string": (
        "x.json",
        make_coco_export(
            segmentation={"size": [200, 300], "counts": coco_mask.encode(np.asfortranarray(MASK))["counts"].decode()}
        ),
    ),
    "yolo": ("labels/a.txt", YOLO_LINE),
    "fddb": ("list.txt", "a\n1\n50 20 0.524 120 80  1\n"),
    "imagej": ("a.roi", pack_roi(7, 3, floats=(77.2, 55.5, 163.8, 105.5), ratio=0.4)),
}


@pytest.fixture
def directory(tmp_path):
    save_image(tmp_path / "images" / "a.png", np.zeros((200, 300), np.uint8))
    return tmp_path


def write_file(directory, name, content):
    path = directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        content
        if isinstance(content, bytes)
        else (content if isinstance(content, str) else json.dumps(content)).encode()
    )
    return path


@pytest.mark.parametrize("case", FILES)
def test_reads_the_example(directory, case):
    write_file(directory, "data.yaml", "names: {0: other, 1: cell}")
    for source in (write_file(directory, *FILES[case]), directory):
        ((name, ellipses),) = ef.read_labels(source).items()
        assert name.endswith("a.png") and "-" not in name
        assert_same_ellipses(ellipses, PARAMS, 0.1 if case in ("coco counts", "coco string", "cvat mask") else 0.02)
        assert ellipses.classes.tolist() == ["" if case in ("fddb", "imagej") else "cell"]


def test_instance_and_outline_masks(directory):
    outline = render_mask([120, 80, 51, 21, np.pi / 6], (200, 300)) & ~render_mask(
        [120, 80, 49, 19, np.pi / 6], (200, 300)
    )
    for name, pixels in (("masks/a.png", MASK * np.uint16(900)), ("images/a_Annotation.png", outline)):
        path = save_image(directory / name, pixels)
        assert_same_ellipses(ef.read_labels(directory)["a.png"], PARAMS, 0.15)
        path.unlink()


def test_circles_and_ovals(directory):
    assert_same_ellipses(
        ef.read_labels(write_file(directory, "a.json", make_labelme_export("circle", [[20.5, 30.5], [23.5, 34.5]])))[
            "a.png"
        ],
        [20, 30, 5, 5, 0],
    )
    with zipfile.ZipFile(directory / "RoiSet.zip", "w") as archive:
        archive.writestr("1.roi", pack_roi(2, bounds=(10, 20, 30, 80)))
        archive.writestr("2.roi", pack_roi(1, bounds=(10, 20, 30, 80)))
    labels = ef.read_labels(directory / "RoiSet.zip")
    assert_same_ellipses(labels["a.png"], [49.5, 19.5, 30, 10, 0])
    assert labels.summary() == "1 shapes on 1 images (imagej); skipped 1 x rect"


def test_cvat_tracks_and_skipped_shapes(directory):
    shape = '<ellipse frame="{}" outside="{}" cx="9" cy="9" rx="{}" ry="2"/>'
    track = shape.format(3, 0, 4) + shape.format(4, 1, 4) + shape.format(5, 0, 0) + '<box frame="3"/>'
    text = (
        f'<annotations><meta><task><source>v.mp4</source></task></meta><track label="eye">{track}</track></annotations>'
    )
    labels = ef.read_labels(write_file(directory, "x.xml", text))
    assert {key: len(ellipses) for key, ellipses in labels.items()} == {"v.mp4#3": 1, "v.mp4#5": 0}
    assert labels.skipped == {"box": 1, "shape with no area": 1}


def test_via_asks_which_attribute_is_the_class(directory):
    path = write_file(directory, "x.json", make_via_export(VIA, kind="cell", note="blurred"))
    with pytest.raises(ef.EllipseFitError, match="`class_field=`: kind, note"):
        ef.read_labels(path)
    assert ef.read_labels(path, class_field="kind")["a.png"].classes.tolist() == ["cell"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.json", "{", "cannot be read"),
        ("x.json", "{}", "no labels of a known format"),
        ("x.xml", "<annotations><image/></annotations>", "lacks 'name'"),
        ("x.csv", "", "empty"),
        ("x.csv", "image,cx,cy,a,b,theta\né.png,1,2,5,4,1".encode("latin-1"), "UTF-8"),
        ("x.txt", "a\n2\n50 20 0.5 120 80 1\n", "row 1"),
        ("a.txt", "0 87 38 173 88 153 122 67 72", "not pixels"),
        ("x.txt", YOLO_LINE, "size of 'x' is needed"),
    ],
)
def test_invalid_files_are_named(directory, name, content, cause):
    with pytest.raises(ef.EllipseFitError, match=f"{name}: .*{cause}"):
        ef.read_labels(write_file(directory, name, content))


@pytest.mark.filterwarnings("ignore:Ultralytics will drop")
@pytest.mark.parametrize("format", OUTPUT_NAMES)
def test_every_written_format_reads_back(directory, format):
    save_image(directory / "images" / "sub" / "=é b.png", np.zeros((20, 30), np.uint8))
    expected = ef.Ellipses.from_params([PARAMS, [2, 190, 30, 3, 2.0]], classes=["=1+1", '<é & "no">'])
    path = directory / OUTPUT_NAMES[format]
    ef.write_labels(path, {"a.png": expected, "sub/=é b.png": ef.Ellipses.empty()}, format)
    labels = ef.read_labels(path, directory / "images")
    assert {key: len(ellipses) for key, ellipses in labels.items()} == {"a.png": 2, "sub/=é b.png": 0}
    assert_allclose(labels["a.png"].params, expected.params, atol=2e-3)
    assert labels["a.png"].classes.tolist() == expected.classes.tolist()


def test_written_numbers_follow_each_specification(directory):
    for name, format in (
        ("x.xml", None),
        ("s.json", "label-studio"),
        ("c.json", "coco"),
        ("y", "yolo"),
        ("r.zip", None),
    ):
        ef.write_labels(directory / name, {"a.png": ef.Ellipses.from_params(PARAMS)}, format)
    shape = ElementTree.parse(directory / "x.xml").find("image/ellipse")
    assert [float(shape.get(key)) for key in ("cx", "cy", "rx", "ry", "rotation")] == [120.5, 80.5, 50, 20, 30]
    value = json.loads((directory / "s.json").read_text())[0]["annotations"][0]["result"][0]["value"]
    assert {key: value[key] for key in STUDIO} == pytest.approx(STUDIO, abs=1e-3)
    dataset = COCO(directory / "c.json")
    assert (dataset.annToMask(dataset.anns[1]) != MASK).sum() < 0.01 * MASK.sum()
    assert_allclose(np.loadtxt(directory / "y" / "labels" / "a.txt")[1:].reshape(4, 2) * [300, 200], CORNERS, atol=0.01)
    data = zipfile.ZipFile(directory / "r.zip").read("0001.roi")
    assert (data[6], data[49]) == (7, 3)
    assert_allclose(struct.unpack_from(">4f18xf", data, 18), [77.2, 55.5, 163.8, 105.5, 0.4], atol=0.01)
    assert_same_ellipses(ef.fit(roifile.roiread(directory / "r.zip")[0].coordinates() - 0.5), PARAMS, 0.01)


def test_yolo_keeps_its_class_numbers(directory):
    write_file(directory, "data.yaml", "names: [other, cell, third]")
    ef.write_labels(directory / "new", ef.read_labels(write_file(directory, "labels/a.txt", YOLO_LINE)), "yolo")
    assert (directory / "new" / "labels" / "a.txt").read_text()[0] == "1"


def test_a_roi_in_a_hyperstack(directory):
    tifffile.imwrite(
        directory / "images" / "s.tif", np.zeros((3, 2, 8, 8), np.uint8), imagej=True, metadata={"axes": "ZCYX"}
    )
    roifile.ImagejRoi.frompoints(RIM, c=0, z=2).tofile(directory / "s.roi")
    assert list(ef.read_labels(directory / "s.roi")) == ["s.tif#4"]


def test_a_roi_in_an_ome_stack_and_in_a_plain_stack(directory):
    stack = np.zeros((2, 5, 8, 8), np.uint8)
    tifffile.imwrite(directory / "images" / "s.tif", stack, ome=True, metadata={"axes": "CZYX"})
    roifile.ImagejRoi.frompoints(RIM, c=1, z=2).tofile(directory / "s.roi")
    assert list(ef.read_labels(directory / "s.roi")) == ["s.tif#7"]
    tifffile.imwrite(directory / "images" / "s.tif", stack[0])
    with pytest.raises(ef.EllipseFitError, match=r"position \(0, 3, 2\), which was not found in s\.tif"):
        ef.read_labels(directory / "s.roi")
    roifile.ImagejRoi.frompoints(RIM, z=2).tofile(directory / "s.roi")
    assert list(ef.read_labels(directory / "s.roi")) == ["s.tif#2"]


@pytest.mark.parametrize("format", OUTPUT_NAMES)
def test_class_names_stay_text(directory, format):
    classes = ["007", "1e3", "true", "null", "a: b", "C:\\new", "two\nlines"]
    ellipses = ef.Ellipses.from_params([PARAMS] * len(classes), classes=classes)
    ef.write_labels(directory / OUTPUT_NAMES[format], {"a.png": ellipses}, format)
    assert ef.read_labels(directory / OUTPUT_NAMES[format], directory / "images")["a.png"].classes.tolist() == classes


@pytest.mark.parametrize("format", OUTPUT_NAMES)
def test_frames_of_a_stack_read_back(directory, format):
    tifffile.imwrite(directory / "images" / "s.tif", np.zeros((5, 200, 300), np.uint8))
    ef.write_labels(directory / OUTPUT_NAMES[format], {"s.tif#1": PARAMS, "s.tif#3": PARAMS}, format)
    assert list(ef.read_labels(directory / OUTPUT_NAMES[format], directory / "images")) == ["s.tif#1", "s.tif#3"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require valid Unicode in file names")
@pytest.mark.parametrize("format", OUTPUT_NAMES)
def test_a_file_name_that_is_not_utf8_reads_back(directory, format):
    name, path = os.fsdecode(b"caf\xe9.png"), directory / OUTPUT_NAMES[format]
    save_image(directory / "images" / name, np.zeros((200, 300), np.uint8))
    ef.write_labels(path, {name: PARAMS}, format)
    assert list(ef.read_labels(path, directory / "images")) == [name]
    assert path.is_dir() or "udce9.png" in path.read_text("utf-8")
