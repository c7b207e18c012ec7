"""Edge cases in other tools' exports, and those tools' requirements on exports for them."""

import json
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pytest
from helpers import assert_same_ellipses, render_ellipses, render_mask, sample_arc, save_image
from pycocotools import mask as coco_mask
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

import ellipsefit as ef


@pytest.fixture
def directory(tmp_path):
    save_image(tmp_path / "images" / "a.png", render_ellipses([], (200, 300)))
    return tmp_path


def read_export(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return ef.read_labels(path)


def make_region(x, **fields):
    return {"x": x, "y": 40, "radiusX": 10, "radiusY": 10, "original_width": 300, "original_height": 200, **fields}


def test_label_studios_short_export(directory):
    tasks = [
        {
            "image": "a.png",
            "id": 1,
            "annotation_id": 7,
            "shape": [make_region(60)],
            "label": [make_region(60, labels=["cell"])],
        },
        {"image": "a.png", "id": 1, "annotation_id": 3, "shape": [make_region(20)]},
        {"image": "b.png", "id": 2, "annotation_id": None},
    ]
    ((name, ellipses),) = read_export(directory / "x.json", tasks).items()
    assert (name, ellipses.cx.tolist(), ellipses.classes.tolist()) == ("a.png", [179.5], ["cell"])


def make_track(task, frame):
    return f'<track label="c" task_id="{task}"><ellipse frame="{frame}" cx="9" cy="9" rx="5" ry="4"/></track>'


def test_cvats_archive_of_a_project_of_videos(tmp_path):
    tasks = "".join(
        f"<task><id>{k}</id><size>100</size><source>{name}</source></task>" for k, name in ((4, "a.mp4"), (9, "b.mp4"))
    )
    with ZipFile(tmp_path / "export.zip", "w") as archive:
        meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
        archive.writestr("annotations.xml", f"<annotations>{meta}{make_track(4, 3)}{make_track(9, 103)}</annotations>")
    assert list(ef.read_labels(tmp_path / "export.zip")) == ["a.mp4#3", "b.mp4#3"]


def test_a_cvat_job_is_on_the_only_video_beside_it(tmp_path):
    (tmp_path / "clip.mp4").touch()
    assert list(
        read_export(tmp_path / "x.xml", f"<annotations><meta><job/></meta>{make_track(1, 3)}</annotations>")
    ) == ["clip.mp4#3"]


def test_cocos_boxes_and_cropped_ellipses(directory):
    cropped = [15, 100, 30, 25, 0]
    runs = coco_mask.encode(np.asfortranarray(render_mask(cropped, (200, 300)), np.uint8))
    annotations = [
        {"image_id": 1, "segmentation": [[70, 60, 170, 60, 170, 100, 70, 100]]},
        {"image_id": 1, "segmentation": runs | {"counts": runs["counts"].decode()}, "iscrowd": 1},
    ]
    labels = read_export(
        directory / "x.json", {"images": [{"id": 1, "file_name": "a.png"}], "annotations": annotations}
    )
    assert_same_ellipses(labels["a.png"], cropped, 0.5)
    assert labels.skipped == {"box": 1}


def test_vias_unset_attribute(directory):
    row = 'a.png,"{""name"":""circle"",""cx"":50,""cy"":40,""r"":9}","{""Label"":undefined}"'
    ellipses = read_export(directory / "x.csv", f"filename,region_shape_attributes,region_attributes\n{row}")["a.png"]
    assert (ellipses.a.tolist(), ellipses.classes.tolist()) == ([9], [""])


def test_labelmes_stale_path(directory):
    document = {"imagePath": "old.png", "shapes": [{"shape_type": "circle", "points": [[9, 9], [14, 9]]}]}
    assert list(read_export(directory / "a.json", document)) == ["a.png"]


def test_yolos_key_points_are_refused(directory):
    (directory / "data.yaml").write_text("kpt_shape: [2, 3]\nnames: {0: c}")
    with pytest.raises(ef.EllipseFitError, match="key points"):
        read_export(directory / "labels" / "a.txt", "0 0.3 0.3 0.3 0.4 0.3 0.3 2 0.35 0.3 2")


def test_imagejs_splines_rotated_boxes_and_composites(directory):
    spline = ImagejRoi.frompoints(np.float32([[70, 80], [120, 60], [170, 80], [120, 100]]))
    spline.roitype, spline.options = ROI_TYPE.POLYGON, spline.options | ROI_OPTIONS.SPLINE_FIT
    box = ImagejRoi.frompoints(np.float32([[120, 30], [170, 80], [150, 100], [100, 50]]))
    box.subtype = ROI_SUBTYPE.ROTATED_RECT
    outlines = sample_arc([120, 80, 50, 20, 0.5], 60), sample_arc([120, 80, 5, 5, 0], 12)
    path = np.float32([v for outline in outlines for v in (*np.c_[np.arange(len(outline)) > 0, outline].ravel(), 4)])
    shape = ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=len(path), multi_coordinates=path, right=200, bottom=120)
    for roi, axes in ((spline, [49.2, 19.7]), (box, [25 * 2**0.5, 10 * 2**0.5]), (shape, [50, 20])):
        (directory / "a.roi").write_bytes(roi.tobytes())
        assert ef.read_labels(directory / "a.roi")["a.png"].params[0, 2:4] == pytest.approx(axes, abs=0.1)


def test_exports_that_the_other_tool_accepts(directory):
    labels = {"a.png": ef.Ellipses.from_params([5, 80, 50, 20, 0.5])}
    ef.write_labels(directory / "x.json", labels, "label-studio")
    assert json.loads((directory / "x.json").read_text())[0]["data"]["image"] == "/data/local-files/?d=images/a.png"
    ef.write_labels(directory / "x.xml", labels)
    assert int(ElementTree.parse(directory / "x.xml").find("image").get("id")) > 10_000_000
    with pytest.warns(UserWarning, match="Ultralytics will drop 1 of these 1 images"):
        ef.write_labels(directory / "yolo", labels, "yolo")


def test_label_studio_results_without_geometry_are_not_skipped_shapes(directory):
    results = [{"type": "choices", "value": {"choices": ["sharp"]}}, {"type": "keypoint", "value": {"x": 1, "y": 1}}]
    labels = read_export(directory / "x.json", [{"data": {"image": "a.png"}, "annotations": [{"result": results}]}])
    assert labels.skipped == {"keypoint": 1}
