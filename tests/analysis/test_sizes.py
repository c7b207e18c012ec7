import numpy as np
import pytest
from scipy import stats
from size_scenes import fill_container, fill_grid, make_ellipses, make_row

import ellipsefit as ef
from ellipsefit.analysis.sizes.groups import estimate_difference, estimate_mean
from ellipsefit.analysis.sizes.statistics import estimate_statistics


def scatter_discs(rng, count, side=300):
    """Sample lognormal discs of median diameter 40 whose centers are anywhere in an image, so that they overlap."""
    circles = np.column_stack([rng.uniform(-0.5, side - 0.5, (count, 2)), rng.lognormal(np.log(20), 0.4, count)])
    return make_ellipses(circles, (side, side))


def compute_true_statistics(distribution):
    quantiles = dict(zip(("d10", "d50", "d90"), distribution.ppf([0.1, 0.5, 0.9]), strict=True))
    d32, mean = distribution.moment(3) / distribution.moment(2), distribution.mean()
    return quantiles | {"d32": d32, "mean": mean, "cv": distribution.std() / mean}


def compute_width(sizes, name="mean"):
    return np.ptp(sizes.intervals[name])


def test_statistics_match_numpy():
    diameters = np.random.default_rng(0).uniform(5, 30, 41)
    sizes = ef.size_distribution(make_row(diameters), 2.0)
    diameters *= 2
    assert [sizes.d10, sizes.d50, sizes.d90] == pytest.approx(np.percentile(diameters, [10, 50, 90], method="hazen"))
    assert sizes.d32 == pytest.approx((diameters**3).sum() / (diameters**2).sum())
    assert [sizes.mean, sizes.cv] == pytest.approx([diameters.mean(), diameters.std(ddof=1) / diameters.mean()])
    assert "weighted by number" in str(sizes) and sizes.summary()["weighting"] == "number"


@pytest.mark.parametrize("count", [24, 60])
@pytest.mark.parametrize(
    "distribution", [stats.lognorm(0.1), stats.lognorm(0.6), stats.gamma(4), stats.uniform(1, 2)], ids=range(4)
)
def test_intervals_cover_with_a_few_dozen_objects(distribution, count):
    samples = np.sort(distribution.rvs((500, count), random_state=0))
    runs = [estimate_statistics(diameters, np.ones(count), 0.0) for diameters in samples]
    for name, expected in compute_true_statistics(distribution).items():
        assert 0.92 <= np.mean([run[name].low <= expected <= run[name].high for run in runs]) < 0.995, name


def test_the_border_does_not_bias_the_sizes_and_the_intervals_cover():
    rng = np.random.default_rng(0)
    discs = scatter_discs(rng, 100_000)
    assert np.median(discs[~discs.at_border].diameter) < 0.96 * 40
    assert ef.size_distribution(discs).d50 == pytest.approx(40, rel=0.006)
    runs = [ef.size_distribution(scatter_discs(rng, 60)).intervals for _ in range(300)]
    for name, expected in compute_true_statistics(stats.lognorm(0.4, scale=40)).items():
        assert 0.91 < np.mean([run[name][0] <= expected <= run[name][1] for run in runs]) < 0.995, name


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_objects_give_no_statistics_or_no_intervals(count):
    summary = ef.size_distribution(make_row(np.full(count, 10.0))).summary()
    assert summary["d50"] == (10 if count else None) and (summary["intervals"]["mean"][0] is None) == (count < 2)
    assert ef.size_distribution([]).count == 0


@pytest.mark.parametrize("is_named", [False, True])
def test_frames_of_the_same_objects_give_the_intervals_of_one_frame(is_named):
    rng = np.random.default_rng(0)
    diameters = rng.lognormal(3, 0.3, 30)
    frames = [make_row(rng.permutation(diameters) + rng.normal(0, 0.05, 30)) for _ in range(40)]
    sizes = ef.size_distribution({f"a.mp4#{i}": frame for i, frame in enumerate(frames)} if is_named else frames)
    for name in ("d50", "d32", "mean", "cv"):
        assert compute_width(sizes, name) == pytest.approx(compute_width(ef.size_distribution(frames[0]), name), 0.2)
    assert "those of 30 objects" in str(sizes)


@pytest.mark.parametrize("new_per_frame", [1, 4, 12])
def test_intervals_cover_for_objects_that_flow_through_a_video(new_per_frame):
    rng, hit_count, design_effects = np.random.default_rng(0), 0, []
    for _ in range(60):
        diameters = rng.lognormal(3, 0.3, 12 + 30 * new_per_frame)
        frames = {f"a.mp4#{i}": make_row(diameters[i * new_per_frame :][:12]) for i in range(30)}
        sizes = ef.size_distribution(frames)
        hit_count += sizes.intervals["mean"][0] <= np.exp(3 + 0.3**2 / 2) <= sizes.intervals["mean"][1]
        design_effects.append(sizes.design_effect)
    assert hit_count >= 53 and np.median(design_effects) == pytest.approx(12 / new_per_frame, rel=0.3)


def test_growing_objects_in_a_time_lapse_are_not_independent():
    radii = np.random.default_rng(0).uniform(9, 10, 20)
    frames = {
        f"a.tif#{i}": make_ellipses([(100 * k, 0, radius * 1.05**i) for k, radius in enumerate(radii)])
        for i in range(15)
    }
    assert ef.size_distribution(frames).design_effect == pytest.approx(15)


def test_separate_images_are_independent():
    diameters = np.random.default_rng(0).lognormal(3, 0.3, (12, 20))
    sizes = ef.size_distribution(list(map(make_row, diameters)))
    assert sizes.intervals == ef.size_distribution(make_row(diameters.ravel())).intervals


def test_the_pixel_sizes_of_the_files_are_used_and_converted():
    row = make_row(np.array([10.0, 20, 30]))
    images = [row.with_pixel_size(0.5, "µm"), row.with_pixel_size(500, "nm"), ef.Ellipses.empty()]
    for options, d50, unit in [({}, 10, "µm"), ({"unit": "mm"}, 0.01, "mm"), ({"pixel_size": 1}, 20, "px")]:
        sizes = ef.size_distribution(images, **options)
        assert (sizes.d50, sizes.unit) == (pytest.approx(d50), unit)
    with pytest.raises(ef.EllipseFitError, match="image 1 has no pixel size"):
        ef.size_distribution([images[0], row])
    with pytest.raises(ef.EllipseFitError, match="image 0 has no pixel size"):
        ef.size_distribution(row, unit="mm")


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_a_result_file_gives_the_same_distribution(tmp_path, suffix):
    discs = scatter_discs(np.random.default_rng(0), 500).with_pixel_size(0.123456789, "µm")
    ef.write_labels(tmp_path / f"r{suffix}", {"a.png": discs})
    expected, actual = ef.size_distribution(discs), ef.size_distribution(ef.read_labels(tmp_path / f"r{suffix}"))
    assert (actual.count, actual.cut, actual.unit) == (expected.count, expected.cut, "µm")
    assert actual.d50 == pytest.approx(expected.d50, rel=1e-6)


def test_objects_of_several_channels_are_rejected():
    with pytest.raises(ef.EllipseFitError, match="several channels"):
        ef.size_distribution(make_row(np.array([10.0, 20])).with_columns(channel=[0, 1]))


@pytest.mark.parametrize("options", [{"depth": -1}, {"depth": 1.5}, {"pixel_size": 0}, {"pixel_size": [1, 2]}])
def test_invalid_arguments_are_named(options):
    with pytest.raises(ef.EllipseFitError, match=f"`{next(iter(options))}=`"):
        ef.size_distribution(make_row(np.array([10.0])), **options)


DISH = fill_container(256, 256, 225, 40, 6)
DROPLETS = fill_grid([0, 1, 2, 3] * 5, 5, 44, 6)
SCENES = {
    "dish": (DISH, 1, 40),
    "dish with one colony": (fill_container(256, 256, 225, 1, 6), 1, 1),
    "dish with large colonies": (fill_container(256, 256, 225, 5, 30), 1, 5),
    "dish with a lid": ([(256, 256, 240), *DISH], 2, 40),
    "dish among specks": ([*DISH, *((10, 20 * k + 10, 5) for k in range(6))], 1, 40),
    "6 wells": (fill_grid([0, 3, 5, 12, 1, 30], 3, 70, 4), 1, 51),
    "96 wells": (fill_grid([4, 8, 0, 12] * 24, 12, 40, 3), 1, 576),
    "droplets": (DROPLETS, 0, 20),
    "6 droplets": (fill_grid([1, 2, 3] * 2, 3, 44, 6), 0, 6),
    "heavily loaded droplets": (fill_grid([3, 5, 7, 9] * 50, 20, 44, 4), 0, 200),
    "droplets in a field stop": ([(250, 200, 400), *DROPLETS], 1, 20),
    "washer": ([(50, 50, 40), (50, 50, 20)], 0, 1),
    "gaskets": ([(100 * k, 50, radius) for k in range(5) for radius in (40, 36)], 0, 5),
    "marked coin among seeds": ([*fill_container(60, 60, 50, 3, 4), *((20 * k, 150, 5) for k in range(9))], 0, 10),
    "many concentric circles": ([(0, 0, radius) for radius in range(1, 20)], "all", 19),
}


@pytest.mark.parametrize(("circles", "depth", "count"), SCENES.values(), ids=SCENES)
def test_default_depth(circles, depth, count):
    sizes = ef.size_distribution(make_ellipses(circles))
    assert (sizes.depth, sizes.count) == (depth, count)
    assert sizes.count + sum(level.object_count for level in sizes.other_depths) == len(circles)


def test_colonies_in_a_whole_dish_need_no_border_correction():
    sizes = ef.size_distribution(make_ellipses(DISH, (512, 512)))
    assert sizes.mean == pytest.approx(2 * np.array(DISH)[1:, 2].mean())
    assert "Objects at depth 1 are measured. Not measured: 1 at depth 0, of median diameter 450 px." in str(sizes)


def test_an_empty_dish_and_an_undetected_dish_are_recognized_among_others():
    sizes = ef.size_distribution([make_ellipses(circles) for circles in (DISH, DISH[:1], DISH[1:31])])
    assert sizes.count == 70 and sizes.diameters.max() < 14
    assert np.flatnonzero(sizes.occupancy).tolist() == [0, 40]


@pytest.mark.parametrize(("depth", "count", "d50"), [(None, 20, 88), (0, 20, 88), (1, 30, 12.5)])
def test_occupancy_is_that_of_the_whole_droplets_at_either_depth(depth, count, d50):
    cut_droplet = fill_container(590, 50, 44, 0, 6)
    sizes = ef.size_distribution(make_ellipses([*DROPLETS, *cut_droplet], (600, 400)), depth=depth)
    assert (sizes.count, sizes.occupancy, sizes.occupancy_depth) == (count, (5, 5, 5, 5), 0)
    assert sizes.d50 == pytest.approx(d50, rel=0.05) and sizes.cut == (depth != 1)


def test_any_depth_can_be_requested():
    droplets = make_ellipses(DROPLETS)
    assert [ef.size_distribution(droplets, depth=depth).count for depth in (2, "all")] == [0, 50]


@pytest.mark.parametrize("counts", [(2, 2), (3, 8), (20, 5)])
def test_replicate_intervals_match_scipy(counts):
    rng = np.random.default_rng(0)
    values, baseline = rng.normal(5, 1, counts[0]), rng.normal(3, 2, counts[1])
    for actual, test in (
        (estimate_difference(values, baseline), stats.ttest_ind(values, baseline, equal_var=False)),
        (estimate_mean(values), stats.ttest_1samp(values, 0)),
    ):
        low, high = test.confidence_interval()
        assert actual.value == pytest.approx((low + high) / 2)
        assert actual.high - actual.low == pytest.approx(high - low, rel=0.03)
    assert np.isnan(estimate_difference(values[:1], baseline).high)
