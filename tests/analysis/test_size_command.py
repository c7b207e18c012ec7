import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from helpers import parse_rows, render_ellipses, save_image
from scipy import stats
from scipy.special import ndtr
from size_scenes import fill_container, fill_grid, make_ellipses

import ellipsefit as ef
from ellipsefit.analysis.sizes.processor import SizeProcessor
from ellipsefit.detection.filter import filter_ellipses

RADII = np.linspace(9, 17, 12)
DISCS = [(30 + 50 * (k % 4) + k / 7, 30 + 45 * (k // 4), radius) for k, radius in enumerate(RADII)]
CUT_DISC = (222, 75, 14)
DISH = fill_container(256, 256, 225, 40, 6)
DROPLETS = fill_grid([0, 1, 2, 3] * 5, 5, 44, 6)


@pytest.fixture
def render(monkeypatch):
    """Replace the pipeline by a stub. Return a function that renders an image in which it detects given circles."""
    scenes = {}

    def render_scene(circles, image_size=(234, 150)):
        ellipses = make_ellipses(circles, image_size)
        covariance = np.diag([1e-4] * 5)
        pixels = np.append(20, 100 + 50 * ellipses.depth).astype(np.uint8)[ellipses.to_label_image(image_size[::-1])]
        scenes[pixels.tobytes()] = replace(ellipses, polarity="bright", covariance=covariance)
        return pixels

    def run_stub_pipeline(networks, frames, config, options):
        return [filter_ellipses(scenes[frame.pixels.tobytes()], options) for frame in frames]

    monkeypatch.setattr("ellipsefit.detection.engine.run_pipeline", run_stub_pipeline)
    monkeypatch.setattr("ellipsefit.batch.executor.WORKER_START_SECONDS", np.inf)  # Workers would lack the stub.
    return render_scene


@pytest.fixture
def run_size(cli, tmp_path):
    """Return a function that runs the command, and adds its parsed `summary` and `rows` to the result."""

    def run_command(*arguments):
        table_path, summary_path = tmp_path / "rows.csv", tmp_path / "summary.json"
        result = cli("size", *arguments, "--out", table_path, "--summary", summary_path)
        assert result.code == 0, result.err
        result.summary, result.rows = json.loads(summary_path.read_text()), parse_rows(table_path.read_text("utf-8"))
        return result

    return run_command


def get_values(rows, name):
    return [float(row[name]) for row in rows]


def test_the_command_and_python_use_the_pixel_sizes_of_the_files(render, run_size, tmp_path):
    paths = [tmp_path / "a.tif", tmp_path / "b.tif"]
    for path, scale in zip(paths, (2, 4), strict=True):
        pixels = render([*DISCS, CUT_DISC])
        tifffile.imwrite(path, pixels, imagej=True, resolution=(scale, scale), metadata={"unit": "um"})
    run_size(tmp_path)
    result = run_size(tmp_path)  # It may replace its own results.
    summary, rows = result.summary, result.rows
    assert "Whole objects: 24. Cut by the border: 2. Diameters are in µm, weighted by number" in result.out
    assert (summary["unit"], summary["weighting"], summary["count"], summary["cut"]) == ("µm", "number", 24, 2)
    assert summary["images"][0]["d50"] == pytest.approx(2 * summary["images"][1]["d50"], rel=1e-4)
    assert get_values(rows, "diameter_µm") == pytest.approx([*RADII, *RADII / 2], rel=1e-5)
    assert get_values(rows, "intensity") == [100] * 24 and get_values(rows, "intensity_background") == [20] * 24
    for found in ([ef.detect(path, objects=True) for path in paths], ef.read_labels(tmp_path / "rows.csv")):
        sizes = ef.size_distribution(found)
        assert (sizes.d50, sizes.unit) == (pytest.approx(summary["d50"], rel=1e-5), "µm")


def test_each_well_gets_its_count(render, run_size, tmp_path):
    counts = [0, 3, 5, 12, 1, 30]
    circles = [(x, y - x / 50, radius) for x, y, radius in fill_grid(counts, 3, 70, 4)[::-1]]
    result = run_size(save_image(tmp_path / "plate.png", render([(x, y + 9, r) for x, y, r in circles], (456, 320))))
    (image,) = result.summary["images"]
    assert [container["count"] for container in image["containers"]] == counts
    assert np.bincount([int(row["container"]) for row in result.rows])[1:].tolist() == counts
    assert {row["depth"] for row in result.rows} == {"1"} and sum(result.summary["occupancy"]) == 6
    assert "Objects at depth 1 are measured. Not measured: 6 at depth 0" in result.out and "Containers" in result.out
    assert ef.size_distribution(ef.read_labels(tmp_path / "rows.csv")).mean == pytest.approx(image["mean"], rel=1e-5)


def test_droplets_are_measured_with_their_occupancy(render, run_size, tmp_path):
    path = save_image(tmp_path / "droplets.png", render(DROPLETS, (500, 400)))
    result = run_size(path)
    assert (result.summary["count"], result.summary["d50"], result.summary["occupancy"]) == (20, 88, [5, 5, 5, 5])
    assert get_values(result.rows, "child_count") == [0, 1, 2, 3] * 5
    assert "Occupancy at depth 0 Objects inside 0 1 2 3 Containers 5 5 5 5" in " ".join(result.out.split())
    for arguments in (["--depth", 1], ["--max-radius", 10]):
        summary = run_size(path, *arguments).summary
        assert (summary["depth"], summary["count"], summary["occupancy"]) == (1, 30, [5, 5, 5, 5])


def test_a_dish_is_the_reference_and_an_empty_dish_has_no_colonies(render, run_size, tmp_path):
    save_image(tmp_path / "a.png", render(DISH, (512, 512)))
    save_image(tmp_path / "control.png", render([(128, 128, 90)], (256, 256)))
    result = run_size(tmp_path, "--reference", 90, "--unit", "mm")
    assert [image["count"] for image in result.summary["images"]] == [40, 0]
    assert result.summary["mean"] == pytest.approx(2 * np.array(DISH)[1:, 2].mean() * 90 / 450, rel=1e-5)
    assert "a.png: the reference is at 256,256: 0.2 mm per pixel" in result.err


def test_a_reference_sets_the_scale_and_is_not_counted(cli, render, run_size, tmp_path):
    path = save_image(tmp_path / "a.png", render([*DISCS, (32, 30, 2)]))
    assert "--unit" in cli("size", path, "--reference", 18).err
    result = run_size(path, "--reference", 9, "--reference-at", "26,30", "--unit", "mm")
    assert get_values(result.rows, "diameter_mm") == pytest.approx(RADII[1:], rel=1e-5)
    assert result.summary["excluded"] == {"reference": 1}


def test_filters_spare_the_reference_and_are_counted(render, run_size, tmp_path):
    path, mask = save_image(tmp_path / "a.png", render(DISCS)), np.ones((150, 234), np.uint8)
    mask[:50, :50] = 0
    arguments = "--reference", 34, "--unit", "mm", "--max-radius", 12, "--mask", save_image(tmp_path / "m.png", mask)
    result = run_size(path, *arguments)
    assert result.summary["count"] == len(result.rows) == 4 and "reference is at 182,120" in result.err
    assert result.summary["excluded"] == {"mask": 1, "max_radius": 6, "reference": 1}
    assert "6 too large (--max-radius)" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reference", 34, "--unit", "mm"], "the border cuts the reference at 182,120"),
        (["--reference", 34, "--unit", "mm", "--reference-at", "1,1"], "no object was detected"),
        (["--reference", -1, "--unit", "mm"], "--reference must be positive"),
        (["--depth", "deep"], "--depth must be an integer"),
    ],
)
def test_invalid_settings_are_named(cli, render, tmp_path, arguments, message):
    result = cli("size", save_image(tmp_path / "a.png", render(DISCS, (194, 150))), *arguments)
    assert result.code == 1 and message in result.err


@pytest.mark.parametrize("axes", ["TCYX", "CTYX"])
def test_objects_are_detected_in_one_channel_and_measured_in_all(cli, render, run_size, tmp_path, axes):
    pixels = render(DISCS)
    planes = np.array([[pixels // 10 + time, pixels] for time in range(3)])
    path, metadata = tmp_path / "a.ome.tif", {"axes": axes, "Channel": {"Name": ["GFP", "BF"]}}
    tifffile.imwrite(path, planes if axes == "TCYX" else planes.swapaxes(0, 1), metadata=metadata, photometric=1)
    assert "--channel" in cli("size", path).err
    result = run_size(path, "--channel", "BF")
    assert get_values(result.rows, "intensity_mean_BF") == get_values(result.rows, "intensity") == [100] * 36
    assert get_values(result.rows, "intensity_mean_GFP") == np.repeat([10, 11, 12], 12).tolist()
    assert get_values(result.rows, "intensity_background_GFP") == np.repeat([2, 3, 4], 12).tolist()
    assert get_values(result.rows[:12], "intensity_integrated_GFP") == pytest.approx(10 * np.pi * RADII**2, rel=0.03)
    assert result.summary["design_effect"] == pytest.approx(3)


def test_an_image_without_objects_counts_as_a_replicate(cli, render, run_size, tmp_path):
    blank_path = save_image(tmp_path / "a" / "blank.png", render([]))
    assert "Whole objects: 0" in cli("size", blank_path, "--report", tmp_path / "r.html").out
    save_image(tmp_path / "a" / "discs.png", render(DISCS))
    result = run_size(tmp_path / "a", "--group-by", "directory")
    means = result.summary["groups"]["a"]["image_means"]
    assert (means["count"]["value"], means["d50"]["value"]) == (6, pytest.approx(26, rel=0.02))
    assert [result.rows[0][name] for name in ("image", "group", "cx")] == ["blank.png", "a", ""]


def test_a_resumed_run_gives_the_results_of_an_uninterrupted_one(cli, render, run_size, monkeypatch, tmp_path):
    save_image(tmp_path / "in" / "a.png", render(DISH[:1], (512, 512)))
    save_image(tmp_path / "in" / "b.png", render(DISH, (512, 512)))
    expected, process = run_size(tmp_path / "in"), SizeProcessor.process_result

    def interrupt_at_second_image(self, result, source, unit):
        if source.name == "b.png":
            raise KeyboardInterrupt
        return process(self, result, source, unit)

    with monkeypatch.context() as patch:
        patch.setattr(SizeProcessor, "process_result", interrupt_at_second_image)
        assert cli("size", tmp_path / "in", "--out", tmp_path / "rows.csv").code
    actual = run_size(tmp_path / "in", "--resume")
    assert (actual.summary, actual.rows) == (expected.summary, expected.rows)


def test_every_color_is_measured(render, run_size, tmp_path):
    pixels = render(DISCS)
    result = run_size(
        save_image(tmp_path / "a.png", np.dstack([pixels // 2, pixels, 0 * pixels])), "--channel", "green"
    )
    assert [float(result.rows[0][f"intensity_mean_{color}"]) for color in ("red", "green", "blue")] == [50, 100, 0]


def save_groups(render, directory, scales):
    for group, group_scales in scales.items():
        for index, scale in enumerate(group_scales):
            circles = [(x, y, radius * scale) for x, y, radius in DISCS[index:]]
            save_image(directory / group / f"{index}.png", render(circles))


def test_groups_are_compared_with_images_as_replicates(render, run_size, tmp_path):
    save_groups(render, tmp_path, {"control": [0.5, 0.6, 0.55], "treated": [0.9, 0.8, 1.0, 0.7], "untested": [0.4]})
    result = run_size(tmp_path, "--group-by", "directory")
    groups, (treated, untested, _) = result.summary["groups"], result.summary["differences"]
    assert {name: group["count"] for name, group in groups.items()} == {"control": 33, "treated": 42, "untested": 12}
    assert (treated["group"], treated["baseline"], untested["d50"]["interval"]) == ("treated", "control", [None, None])
    for name in ("count", "d50", "cv"):
        values = [[i[name] for i in result.summary["images"] if i["group"] == key] for key in ("treated", "control")]
        low, high = stats.ttest_ind(*values, equal_var=False).confidence_interval()
        assert treated[name]["interval"] == pytest.approx([low, high], abs=0.01 * (high - low))
    assert [row["group"] for row in result.rows].count("control") == 33
    assert "Differences from control" in result.out and "treated/3.png" in result.out


def test_directories_of_one_name_are_separate_groups(render, run_size, tmp_path):
    save_groups(render, tmp_path, {"day1/control": [0.5], "day2/control": [0.6]})
    assert list(run_size(tmp_path, "--group-by", "directory").summary["groups"]) == ["day1/control", "day2/control"]


def test_the_report_shows_groups_containers_and_excluded_objects(cli, render, visit, tmp_path):
    for group in ("control", "treated"):
        save_image(tmp_path / group / "a.png", render([*DISH[: 20 + len(group)], (5, 5, 8)], (512, 512)))
    assert cli("size", tmp_path, "--group-by", "directory", "--report", tmp_path / "r.html").code == 0
    page = visit(tmp_path / "r.html")
    text = page.locator("body").text_content()
    for expected in ("Pooled D50 (px)", "weighted by number", "Differences from control", "Containers", "container"):
        assert expected in text
    assert page.locator("figure").count() == 2


@pytest.mark.quality
def test_the_default_model_measures_discs(run_size, tmp_path):
    pixels = render_ellipses(make_ellipses([*DISCS, CUT_DISC]).params, (150, 234), noise=2)
    result = run_size(save_image(tmp_path / "a.png", pixels))
    assert sorted(get_values(result.rows, "diameter")) == pytest.approx(2 * RADII, rel=0.01)
    assert result.summary["cut"] == 1


@pytest.mark.quality
def test_the_default_model_measures_colonies_and_not_their_dish(run_size, tmp_path):
    dish, colonies = make_ellipses(DISH[:1]).params, make_ellipses(DISH[1:]).params
    pixels = render_ellipses(dish, (512, 512), 120, 190, noise=2) - render_ellipses(colonies, (512, 512), 0, 120)
    summary = run_size(save_image(tmp_path / "a.png", pixels), "--reference", 90, "--unit", "mm").summary
    assert summary["count"] == 40 and summary["mean"] == pytest.approx(2 * colonies[:, 2].mean() / 5, rel=0.02)


def render_loaded_droplets(counts):
    """Render bright-field droplets with dark rims that hold faint beads."""
    y, x = np.indices((400, 500))
    image = np.full(x.shape, 170.0)
    for cx, cy, radius in fill_grid(counts, 5, 44, 6):
        distance = np.hypot(x - cx, y - cy)
        if radius == 44:
            image += 15 * ndtr(radius - distance) - 110 * np.exp(-(((distance - radius + 2) / 2.2) ** 2))
        else:
            image += 12 * ndtr(radius - 2 - distance) - 30 * np.exp(-(((distance - radius) / 1.3) ** 2))
    return (image + np.random.default_rng(0).normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.quality
def test_the_default_model_finds_the_occupancy_of_droplets(run_size, tmp_path):
    summary = run_size(save_image(tmp_path / "a.png", render_loaded_droplets([0, 1, 2, 3] * 5))).summary
    assert (summary["depth"], summary["count"], summary["occupancy"]) == (0, 20, [5, 5, 5, 5])


@pytest.mark.quality
@pytest.mark.parametrize("contrast", [100, 20])
def test_the_default_model_counts_the_colonies_in_each_well(run_size, tmp_path, contrast):
    counts = [0, 3, 5, 12, 1, 30]
    ellipses = make_ellipses(fill_grid(counts, 3, 70, 4))
    wells, colonies = (ellipses[ellipses.depth == depth].params for depth in (0, 1))
    pixels = render_ellipses(wells, (304, 456), 60, 130, noise=2) + render_ellipses(colonies, (304, 456), 0, contrast)
    (image,) = run_size(save_image(tmp_path / "a.png", pixels)).summary["images"]
    assert [container["count"] for container in image["containers"]] == counts
