import numpy as np
import pytest
from helpers import assert_same_ellipses, parse_rows, render_mask, sample_arc, save_image

import ellipsefit as ef

TRUE_PARAMS = [70.3, 50.6, 40, 22, 0.5]
POINTS = sample_arc(TRUE_PARAMS, 30)


def parse_params(text):
    return np.array([[row[name] for name in ("cx", "cy", "a", "b", "theta")] for row in parse_rows(text)], float)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("x,y\n", "{},{}\n"),
        ("", "{},{}\n"),
        ("# points\n", "{} {}\n"),
        ("", "{}\t{}\r\n"),
        ("Y;X\n", "{1};{0}\n"),
        ("", "{};{}\n"),
        ("# x y z\n", "{} {} 7\n"),
        ("x,y,weight\n", "{},{},2\n"),
    ],
)
def test_table_dialects(cli, tmp_path, header, line):
    text = header + "".join(line.format(*point) for point in POINTS)
    (tmp_path / "p.csv").write_bytes((text.replace(".", ",") if ";" in line else text).encode())
    assert_same_ellipses(parse_params(cli("fit", tmp_path / "p.csv").out), TRUE_PARAMS, 1e-5)


def test_robust_fits_of_named_sets(cli, tmp_path):
    rows = [
        f"{name},{x + offset},{y}"
        for name, offset in (("=left", 0), ("right", 200))
        for x, y in [*POINTS, (0, 0), (50, 55)]
    ]
    (tmp_path / "p.csv").write_text("\n".join(["id,x,y", *rows]))
    output = cli("fit", tmp_path / "p.csv", "--robust", "--pixel-size", 2, "--unit", "µm").out
    assert [(row["id"], row["inliers"], row["a_µm"]) for row in parse_rows(output)] == [
        ("'=left", "30", "80.0"),
        ("right", "30", "80.0"),
    ]


@pytest.mark.parametrize("column", ["label", "Slice"])
def test_a_label_or_slice_column_separates_sets(cli, tmp_path, column):
    rows = [f"{index},{x + 200 * index},{y}" for index in (1, 2) for x, y in POINTS]
    (tmp_path / "p.csv").write_text("\n".join([f"{column},x,y", *rows]))
    output = cli("fit", tmp_path / "p.csv").out
    assert [(row["id"], row["cx"]) for row in parse_rows(output)] == [("1", "270.3"), ("2", "470.3")]


@pytest.mark.parametrize("options", [[], ["--robust"], ["--method", "direct"]])
def test_failed_sets_are_named_and_the_others_are_written(cli, tmp_path, options):
    point_sets = {"a": POINTS, "short": POINTS[:3], "b": POINTS + 100, "line": [(x, 2 * x) for x in range(9)]}
    rows = [f"{name},{x},{y},1" for name, points in point_sets.items() for x, y in points]
    (tmp_path / "p.csv").write_text("\n".join(["id,x,y,weight", *rows]))
    process = cli("fit", tmp_path / "p.csv", *options)
    assert [(row["id"], row["cx"]) for row in parse_rows(process.out)] == [("a", "70.3"), ("b", "170.3")]
    assert process.code == 1 and "set short: " in process.err and "set line: " in process.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,y\n1,2\n3,4\n5,1", "too few"), ("x,y\n1,2\n3,nan", "row 3"), ("u,v\n1,2", "columns x and y")],
)
def test_an_invalid_table_is_refused_with_the_cause(cli, tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    process = cli("fit", tmp_path / "p.csv")
    assert process.code == 1 and "p.csv" in process.err and cause in process.err and not process.out


def test_a_mask(cli, tmp_path):
    path = save_image(tmp_path / "m.png", render_mask(TRUE_PARAMS, (100, 130)) * np.uint8(9))
    assert cli("fit", path, "--out", tmp_path / "r.csv").code == 0
    ellipses = ef.read_labels(tmp_path / "r.csv")["m.png"]
    assert_same_ellipses(ellipses, TRUE_PARAMS, 0.1)
    assert ellipses.ids.tolist() == [9]
