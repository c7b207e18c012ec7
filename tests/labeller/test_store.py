import numpy as np
import pytest
import tifffile
from helpers import parse_rows, render_ellipses, save_image

import ellipsefit as ef
from ellipsefit.data.dataset import load_dataset, read_items, split_by_region
from ellipsefit.labeller import store as store_module
from ellipsefit.labeller.store import ConflictError, Edit, LabelStore, Shape

FIRST, SECOND = Shape(40, 50, 20, 10, 0.5), Shape(110, 60, 15, 12, 1.0, "=cell")
ADD, FINISH = Edit(labels=[(None, SECOND)]), Edit(regions=([], None))


@pytest.fixture
def directory(tmp_path):
    for name in "ab":
        save_image(tmp_path / f"{name}.png", render_ellipses([]))
    return tmp_path


def open_store(directory):
    return LabelStore(directory, None, None)


def test_only_finished_images_are_in_the_dataset(directory):
    store = open_store(directory)
    store.apply_edit("a.png", ADD)
    assert ef.read_labels(directory / "labels.csv")["a.png"].classes.tolist() == ["=cell"]
    with pytest.raises(ef.EllipseFitError, match="no finished region"):
        load_dataset(directory)
    store.apply_edit("b.png", FINISH)
    assert [(item.key, len(item.ellipses)) for item in load_dataset(directory).items] == [("b.png", 0)]
    store.apply_edit("b.png", Edit(regions=(None, [])))
    assert list(ef.read_labels(directory)) == ["a.png"]


def test_a_crash_between_the_two_files_finishes_nothing(directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    for step in ("write_regions", "write_labels"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(store_module, step, raise_interrupt)
            open_store(directory).apply_edit("a.png", ADD)
        assert open_store(directory)["a.png"].region_list == []


@pytest.mark.parametrize(("name", "format"), [("annotations.xml", "cvat"), ("rois", "imagej"), ("labels.csv", "via")])
def test_other_formats_are_loaded_and_left_unchanged(directory, name, format):
    if format == "via":
        shape = '"{""name"":""circle"",""cx"":40,""cy"":50,""r"":9}"'
        header = "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes"
        (directory / name).write_text(f"{header}\na.png,1,{{}},1,0,{shape},{{}}\n")
    else:
        ef.write_labels(directory / name, {"a.png": FIRST.to_ellipses()}, format)
    before = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    open_store(directory).apply_edit("a.png", ADD)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(open_store(directory)["a.png"].labels) == len(load_dataset(directory).items[0].ellipses) == 2


def test_a_detectors_results_are_no_labels(directory):
    ef.write_labels(directory / "results.csv", {"a.png": ef.Ellipses.from_params([40, 50, 20, 10, 0], std=0.1)})
    assert not open_store(directory).get_annotations()


def test_custom_columns_survive_a_move_and_an_undone_deletion(directory):
    (directory / "labels.csv").write_text("image,cx,cy,a,b,theta,well\na.png,40,50,20,10,0.5,A1\n")
    store, moved = open_store(directory), Shape(41, 50, 20, 10, 0.5)
    for pair in ((FIRST, moved), (moved, None), (None, moved)):
        store.apply_edit("a.png", Edit(labels=[pair]))
    assert [(row["cx"], row["well"]) for row in parse_rows((directory / "labels.csv").read_text())] == [("41.0", "A1")]


def test_a_stale_edit_is_refused_and_an_external_edit_is_kept(directory):
    store = open_store(directory)
    store.apply_edit("a.png", Edit(labels=[(None, FIRST)]))
    store.apply_edit("a.png", Edit(labels=[(FIRST, SECOND)]))
    with pytest.raises(ConflictError):
        store.apply_edit("a.png", Edit(labels=[(FIRST, None)]))
    with (directory / "labels.csv").open("a") as file:
        file.write("b.png,9,9,5,5,0\n")
    store.apply_edit("a.png", FINISH)
    assert {name: len(labels) for name, labels in ef.read_labels(directory).items()} == {"a.png": 1, "b.png": 1}


def test_regions_limit_evaluation(cli, tmp_path):
    params = np.array([[40, 60, 20, 15, 0.5], [120, 60, 18, 14, 2]])
    save_image(tmp_path / "a.png", render_ellipses(params))
    ef.write_labels(tmp_path / "labels.csv", {"a.png": params[:1]})
    assert ef.evaluate(None, tmp_path).precision == 0.5
    (tmp_path / "regions.csv").write_text("Image;left;top;right;bottom\na.png;0;0;79,5;119\n")
    assert "F 1.000" in cli("evaluate", tmp_path).out
    (tmp_path / "regions.csv").write_text("image,left,top,right,bottom\na.png,80,0,0,119\n")
    assert "regions.csv: row 2" in cli("evaluate", tmp_path).err


@pytest.mark.parametrize(
    "rows",
    [
        "image,cx,cy,a,b,theta,note\na.png,40,50,20,10,0.5,\nb.png,,,,,,blurred",
        "image,cx,cy,a,b,theta,parent\na.png,40,50,20,10,0.5,mum",
        "My cells\nimage,cx,cy,a,b,theta\na.png,40,50,20,10,0.5",
        "image,cx,cy,a,b,theta,cx_std\na.png,40,50,20,10,0.5,0.1",
        "image,cx,cy,a,b,theta,id\na.png,40,50,20,10,0.5,cell-A",
        "image,cx,cy,a,b,theta,id\na.png,40,50,20,10,0.5,007",
        "image,cx,cy,a,b,theta,at_border\na.png,40,50,20,10,0.5,nearly",
        "image,cx,cy,a,b,theta\n# out of focus\na.png,40,50,20,10,0.5",
    ],
)
def test_a_file_that_cannot_be_rewritten_losslessly_is_unchanged(directory, rows):
    (directory / "labels.csv").write_text(rows)
    open_store(directory).apply_edit("a.png", ADD)
    edited = ef.read_labels(directory)["a.png"]
    assert (directory / "labels.csv").read_text() == rows and len(edited) == 2 and np.isnan(edited.std).all()


def test_integer_ids_are_written_back(directory):
    (directory / "labels.csv").write_text("image,cx,cy,a,b,theta,id\na.png,40,50,20,10,0.5,7")
    for key in ("a.png", "b.png"):
        open_store(directory).apply_edit(key, ADD)
    assert [row["id"] for row in parse_rows((directory / "labels.csv").read_text())] == ["7", "0", "0"]


@pytest.mark.parametrize("row", ["b.png,,,,,,blurred", "a.png,40,50,20,10,0.5,blurred"])
def test_a_second_file_loses_no_cells(directory, row):
    (directory / "first.csv").write_text("image,cx,cy,a,b,theta\na.png,40,50,20,10,0.5")
    (directory / "labels.csv").write_text(f"image,cx,cy,a,b,theta,note\n{row}")
    assert ef.read_labels(directory).is_abridged == row.startswith("b.png")
    open_store(directory).apply_edit("a.png", ADD)
    assert "blurred" in (directory / "labels.csv").read_text()
    assert len(open_store(directory)["a.png"].labels) == 2


@pytest.mark.parametrize("name", ["a.png", "x/a.png"])
def test_an_image_with_a_skipped_shape_is_unfinished(directory, name):
    shapes = '<ellipse label="" cx="40" cy="50" rx="20" ry="10"/><box label="" xtl="1" ytl="1" xbr="9" ybr="9"/>'
    image = f'<image name="{name}" width="160" height="120">{shapes}</image>'
    (directory / "annotations.xml").write_text(f"<annotations><version>1.1</version>{image}</annotations>")
    assert open_store(directory)["a.png"].region_list == []
    with pytest.raises(ef.EllipseFitError, match="left out 1 images with a skipped shape"):
        load_dataset(directory)


def test_the_labels_of_a_missing_image_are_kept(directory):
    open_store(directory).apply_edit("a.png", ADD)
    (directory / "a.png").unlink()
    open_store(directory).apply_edit("b.png", ADD)
    assert len(open_store(directory)["a.png"].labels) == 1 and open_store(directory)["a.png"].region_list == []


def test_two_regions_of_one_frame_are_both_read(directory):
    tifffile.imwrite(directory / "stack.tif", [render_ellipses([], background=level) for level in range(5)])
    open_store(directory).apply_edit("stack.tif#1", Edit(regions=([], [(0, 0, 9, 9), (20, 20, 40, 40)])))
    (item,) = load_dataset(directory).items
    assert [pixels[0, 0] for _, pixels in read_items(split_by_region(item))] == [1, 1]


def test_undoing_a_repeated_rejection_is_no_conflict(directory):
    store = open_store(directory)
    for pair, expected_count in [((None, FIRST), 1), ((None, FIRST), 1), ((FIRST, None), 0), ((FIRST, None), 0)]:
        store.apply_edit("a.png", Edit(rejected=[pair]))
        assert len(open_store(directory)["a.png"].rejected) == expected_count
