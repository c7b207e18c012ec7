import pytest
from helpers import assert_same_ellipses, parse_rows

import ellipsefit as ef

PARAMS = [120.5, 80, 50, 20, 0.5236]
HEADER = "image,cx,cy,a,b,theta\n"


def read_csv_text(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    return ef.read_labels(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffimage,cx,cy,a,b,theta\r\na.png,120.5,80,50,20,0.5236\r\n",
        "image,cx,cy,a,b,theta\ra.png,120.5,80,50,20,0.5236",
        "image;cx;cy;a;b;theta\na.png;120,5;80;50;20;0,5236\n",
        "sep=;\nimage;cx;cy;a;b;theta\na.png;120.5;80;50;20;0.5236\n",
        'image,cx,cy,a,b,theta\n"a.png","120,5",80,50,20,"0,5236"\n',
        "image\tcx\tcy\ta\tb\ttheta\na.png\t120.5\t80\t50\t20\t0.5236\n",
        "My labels,,\n\n Image , CX, Cy, A, B, Theta,,\n\n a.png , 120.5, 80, 50, 20, 0.5236,,\n,,,,,,,\n",
        "note,theta,b,a,cy,cx,image\nfine,0.5236,20,50,80,120.5,a.png",
        HEADER + "a.png,120.5,80,20,50,2.0944\n" + HEADER,
        HEADER + "a.png,120.5,80,50,20,0.5236\nTotal,,,50,20,\nMean:,,,,,\n",
        "image,cx,cy,a,b,angle_deg\na.png,120.5,80,50,20,-150\n",
    ],
)
def test_spreadsheet_variants(tmp_path, text):
    ((name, ellipses),) = read_csv_text(tmp_path, text).items()
    assert name == "a.png"
    assert_same_ellipses(ellipses, PARAMS, 1e-3)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.png,1,2,5,4,30", "theta is beyond"),
        ("b.png,1,2,5,0,1", "more than 0"),
        ("b.png,1,2,-5,4,1", "more than 0"),
        ("b.png,1,2,5", "b is missing"),
        ("b.png,nan,nan,nan,nan,nan", "cx is missing, NaN"),
        ("b.png,1,two,5,4,1", "cy is 'two'"),
        (",1,2,5,4,1", "name is missing"),
        ('"b.png,1,2,5,4,1\nc.png,1,2,5,4,1', "quote is not closed"),
        ("b.png,1,5,2,5,5,4,1", "8 cells"),
        ('b.png,"1,234",2,5,4,1', "decimals or thousands"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, row, cause):
    with pytest.raises(ef.EllipseFitError, match=rf"labels\.csv: row 4: .*{cause}"):
        read_csv_text(tmp_path, f"{HEADER}a.png,1,2,5,4,1\n\n{row}\n")


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1\xa0234,5"])
def test_a_thousands_separator_beside_a_decimal_mark(tmp_path, cell):
    assert read_csv_text(tmp_path, f'{HEADER}a.png,"{cell}",2,5,4,1')["a.png"].params[0, 0] == 1234.5


def test_a_space_separates_thousands(tmp_path):
    assert read_csv_text(tmp_path, f"{HEADER}a.png,1\xa0234,1 000 000,5,4,1")["a.png"].params[0, :2].tolist() == [
        1234,
        1e6,
    ]


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(ef.EllipseFitError, match="no column theta"):
        read_csv_text(tmp_path, "image,cx,cy,a,b,angle\na.png,1,2,5,4,1")


@pytest.mark.parametrize("text", ["=1+1", "+x", "-2", "@SUM(A1)", "'=quoted", "'plain", 'a,"b"\nc', "#1"])
def test_formulas_are_escaped_and_read_back(tmp_path, text):
    ef.write_labels(tmp_path / "x.csv", {f"{text}.png": ef.Ellipses.from_params([-1, 2, 5, 4, 1], classes=text)})
    (row,) = parse_rows((tmp_path / "x.csv").read_text())
    assert row["image"][0] not in "=+-@" and row["class"][0] not in "=+-@" and row["cx"] == "-1.0"
    assert ef.read_labels(tmp_path / "x.csv")[f"{text}.png"].classes.tolist() == [text]


@pytest.mark.parametrize("name", ["x.csv", "x.json"])
def test_results_keep_every_column(tmp_path, name):
    expected = ef.Ellipses.from_params(
        [1e6 + 0.125, 2, 5e-4, 4e-4, 1], [0.75], std=[1, 2, 3, 4, 5], coverage=0.5, residual=0.25
    )
    ef.write_labels(tmp_path / name, {"v.mp4#3": expected})
    ellipses = ef.read_labels(tmp_path / name)["v.mp4#3"]
    for column in ("params", "scores", "std", "coverage", "residual"):
        assert getattr(ellipses, column) == pytest.approx(getattr(expected, column), rel=1e-9)


@pytest.mark.parametrize("columns", ["x,y,r\na.png,9,8,5", "cx,cy,radius\na.png,9,8,5", "X,Y,Diameter\na.png,9,8,10"])
def test_circles(tmp_path, columns):
    assert_same_ellipses(read_csv_text(tmp_path, f"image,{columns}")["a.png"], [9, 8, 5, 5, 0])


def test_excels_unicode_text(tmp_path):
    (tmp_path / "x.txt").write_bytes(
        "image\tcx\tcy\ta\tb\ttheta\r\né.png\t120.5\t80\t50\t20\t0.5236\r\n".encode("utf-16")
    )
    assert_same_ellipses(ef.read_labels(tmp_path / "x.txt")["é.png"], PARAMS)


def test_no_row_or_class_is_dropped(tmp_path):
    labels = read_csv_text(
        tmp_path,
        'image,cx,cy,a,b,theta,label,note\n#1.png,1,2,5,4,1,cell\n# a comment\n#2.png\nc.png,1,2,5,4,1,,"two\nlines"',
    )
    assert {name: ellipses.classes.tolist() for name, ellipses in labels.items()} == {
        "#1.png": ["cell"],
        "#2.png": [],
        "c.png": [""],
    }
    assert labels["c.png"]["note"].tolist() == ["two\nlines"]


@pytest.mark.parametrize("format", ["json", "cvat", "coco"])
def test_the_image_size_of_ellipses_is_written(tmp_path, format):
    path = tmp_path / ("x.xml" if format == "cvat" else "x.json")
    ef.write_labels(path, {"a.png": ef.Ellipses.from_params(PARAMS).with_image_size(300, 200)}, format)
    assert ef.read_labels(path).sizes == {"a.png": (300, 200)}


@pytest.mark.parametrize(
    ("positions", "keys"),
    [
        (["a.png,0", "b.png,1", "b.png,1"], ["a.png", "b.png"]),
        (["a.tif,0", "a.tif,1"], ["a.tif#0", "a.tif#1"]),
        (["a.tif,3"], ["a.tif#3"]),
        (["a.tif,3", "b.tif,3"], ["a.tif#3", "b.tif#3"]),
    ],
)
def test_sequence_numbers_of_tracked_stills_are_not_frames(tmp_path, positions, keys):
    rows = "".join(f"{position},1,2,5,4,1,1,seen\n" for position in positions)
    assert list(read_csv_text(tmp_path, f"image,frame,cx,cy,a,b,theta,track,status\n{rows}")) == keys
