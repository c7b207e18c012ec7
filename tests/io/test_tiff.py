"""TIFF files as microscopes, scanners and ImageJ write them."""

import struct

import matplotlib
import numpy as np
import pytest
import tifffile
from helpers import parse_rows, render_ellipses
from numpy.testing import assert_array_equal
from PIL import Image

import ellipsefit as ef
from ellipsefit.io.decoding import read_scale
from ellipsefit.io.images import count_frames, iter_frames, read_frame

PARAMS = [70.3, 50.6, 30, 22, 0.5]
GRAY = render_ellipses(PARAMS)
GRAY_16 = render_ellipses(PARAMS, background=30000, foreground=30100, dtype=np.uint16)
PLANES = np.stack([np.roll(GRAY_16, 4 * index, 1) for index in range(12)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def assert_scale(path, expected):
    assert read_scale(path) == next(iter_frames(path)).scale == expected


def assert_stack(path, stack):
    """Assert that the file's frames are the planes of a (Z, C, H, W) `stack`, each with its slice and channel."""
    frames = list(iter_frames(path))
    assert len(frames) == count_frames(path) == len(stack) * stack.shape[1]
    assert len({(frame.slice, frame.channel) for frame in frames}) == len(frames)
    for frame in frames:
        assert_array_equal(frame.pixels, stack[frame.slice or 0, frame.channel or 0])


def write_lsm(path, stack):
    """Write a (Z, C, H, W) uint8 `stack` as Zeiss does: planar samples marked as RGB, and a thumbnail per page."""
    info = np.zeros((), np.dtype(tifffile.TIFF.CZ_LSMINFO[:30]))
    sizes = dict(zip(("DimensionZ", "DimensionChannels", "DimensionY", "DimensionX"), stack.shape, strict=True))
    fields = {"MagicNumber": 67127628, "StructureSize": info.nbytes, "DimensionTime": 1, "DataType": 1}
    for name, value in {**sizes, **fields, "VoxelSizeX": 2e-7, "VoxelSizeY": 2e-7}.items():
        info[name] = value
    content, pointer_offset = bytearray(b"II*\0\0\0\0\0"), 4

    def append_array(values, dtype=None):
        content.extend(data := np.asarray(values, dtype).tobytes())
        return len(content) - len(data)

    for planes in stack:
        for is_thumbnail, page in enumerate((planes, np.zeros((3, 8, 8), np.uint8))):
            count, height, width = page.shape
            values = {254: is_thumbnail, 256: width, 257: height, 259: 1, 262: 2, 277: count, 284: 2}
            tags = [(code, 4, 1, value) for code, value in values.items()]
            tags.append((258, 3, count, append_array([8] * 3, "<u2")))
            tags.append((273, 4, count, append_array(list(map(append_array, page)), "<u4")))
            tags.append((279, 4, count, append_array([height * width] * count, "<u4")))
            tags += [(34412, 1, info.nbytes, append_array(info))] * (pointer_offset == 4)
            struct.pack_into("<I", content, pointer_offset, len(content))
            content.extend(struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in sorted(tags)))
            pointer_offset = append_array(0, "<u4")
    path.write_bytes(content)


@pytest.mark.parametrize("count", [2, 4, 5])
@pytest.mark.parametrize("layout", ["separate", "contig"])
def test_extra_samples_are_channels(path, count, layout):
    planes = PLANES[:count] if layout == "separate" else np.moveaxis(PLANES[:count], 0, 2)
    tifffile.imwrite(path, planes, photometric="minisblack", planarconfig=layout, extrasamples=[0] * (count - 1))
    assert_stack(path, PLANES[None, :count])


@pytest.mark.parametrize("shape", [(3, 2), (3, 3), (1, 2), (1, 3), (2, 2)])
def test_lsm_slices_and_channels(tmp_path, shape):
    stack = (PLANES[: shape[0] * shape[1]] - 30000).astype(np.uint8).reshape(*shape, 120, 160)
    write_lsm(tmp_path / "a.lsm", stack)
    assert_stack(tmp_path / "a.lsm", stack)
    assert read_scale(tmp_path / "a.lsm") == (pytest.approx(0.2), pytest.approx(0.2), "µm")


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
@pytest.mark.parametrize(
    "options", [{"planarconfig": "separate"}, {"ome": True}, {}], ids=["planar samples", "OME", "pages"]
)
def test_named_axes(path, axes, options):
    stack = PLANES[:6].reshape(2, 3, 120, 160)
    tifffile.imwrite(path, stack, photometric="minisblack", metadata={"axes": axes}, **options)
    assert_stack(path, stack if axes == "ZCYX" else stack.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("unit", "seconds"),
    [("us", 5e-6), ("\\u00B5s", 5e-6), ("msec", 5e-3), ("sec", 5), ("Minutes", 300), ("hour", 18000), ("cycle", 1)],
)
def test_imagej_time_units(path, unit, seconds):
    tifffile.imwrite(path, PLANES[:2], imagej=True, metadata={"axes": "TYX", "finterval": 5, "tunit": unit})
    assert [frame.time for frame in iter_frames(path)] == [0, seconds]


@pytest.mark.parametrize(("unit", "seconds"), [("ns", 5e-9), ("ms", 5e-3), ("d", 432000), ("Ms", 1)])
def test_ome_time_units(path, unit, seconds):
    for metadata in (
        {"TimeIncrement": 5, "TimeIncrementUnit": unit},
        {"Plane": {"DeltaT": [0, 5], "DeltaTUnit": [unit] * 2}},
    ):
        tifffile.imwrite(path, PLANES[:2], ome=True, metadata={"axes": "TYX", **metadata})
        assert [frame.time for frame in iter_frames(path)] == [0, seconds]


@pytest.mark.parametrize(
    ("unit", "symbol"),
    [("\\u00C5", "Å"), ("\\u03BCm", "µm"), ("micrometer", "µm"), ("Microns", "µm"), ("nanometres", "nm"), ("mm", "mm")]
    + [(unit, None) for unit in ("inch", "pixel", "Mm", "1/nm")],
)
def test_imagej_length_units(path, unit, symbol):
    tifffile.imwrite(path, GRAY, imagej=True, resolution=(2, 2), metadata={"unit": unit})
    assert_scale(path, symbol and (0.5, 0.5, symbol))


def test_ome_units_and_channel_names(path):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite(path, PLANES[:2], ome=True, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}} | sizes)
    assert_scale(path, (0.5, 0.5, "µm"))
    assert [frame.channel for frame in iter_frames(path, channel="gfp")] == [1]


@pytest.mark.parametrize("unit", ["inch", "centimeter"])
def test_print_density_is_not_a_scale(path, unit):
    tifffile.imwrite(path, GRAY, resolution=(300, 300), resolutionunit=unit)
    assert_scale(path, None)


@pytest.mark.parametrize(
    ("tag", "text", "expected"),
    [
        (34682, "[Scan]\r\nPixelWidth=4e-009\r\nPixelHeight=4e-009\r\n", (4, 4, "nm")),
        (34682, "[Scan]\r\nPixelWidth=2.5e-007\r\nPixelHeight=2.5e-007\r\n", (0.25, 0.25, "µm")),
        (34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 930.5 pm\r\n", (0.9305, 0.9305, "nm")),
        (34118, "0\r\nAP_WIDTH\r\nWidth = 800 nm\r\n", (5, 5, "nm")),
        (34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 3 ft\r\n", None),
    ],
)
def test_electron_microscope_scales(path, tag, text, expected):
    tifffile.imwrite(path, GRAY, extratags=[(tag, "s", 0, text)], metadata=None)
    assert_scale(path, expected)


def test_each_file_of_an_ome_set_has_its_own_metadata(tmp_path):
    pixel_sizes = (1.0, 0.25)
    images = "".join(
        f'<Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="160" SizeY="120" SizeZ="2" SizeC="2" SizeT="1" '
        f'PhysicalSizeX="{size}"><Channel Name="DAPI"/><Channel Name="GFP"/>'
        + "".join(
            f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="2">'
            f'<UUID FileName="{series}{channel}.ome.tif">urn:uuid:{series}{channel}</UUID></TiffData>'
            for channel in range(2)
        )
        + "</Pixels></Image>"
        for series, size in enumerate(pixel_sizes)
    )
    for series, channel in np.ndindex(2, 2):
        namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        xml = f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="urn:uuid:{series}{channel}">{images}</OME>'
        tifffile.imwrite(path := tmp_path / f"{series}{channel}.ome.tif", PLANES[:2], description=xml, metadata=None)
        assert_scale(path, (pixel_sizes[series], pixel_sizes[series], "µm"))
        positions = [(frame.slice, frame.channel_name) for frame in iter_frames(path)]
        assert positions == [(index, ("DAPI", "GFP")[channel]) for index in range(2)]


@pytest.mark.parametrize("name", ["Greens", "hot", "jet", "gray_r"])
def test_imagej_lookup_tables_are_not_applied(path, name):
    table = matplotlib.colormaps[name](np.arange(256), bytes=True)[:, :3].T * np.uint16(256)
    tifffile.imwrite(path, GRAY, imagej=True, colormap=table)
    assert_array_equal(ef.read_image(path), GRAY, strict=True)


def test_imagej_indexed_color_is_applied(path):
    palette = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
    tifffile.imwrite(path, GRAY, imagej=True, colormap=palette)
    assert_array_equal(ef.read_image(path), palette.T[GRAY])


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_with_one_header(path, imagej):
    tifffile.imwrite(path, PLANES[:5], imagej=imagej, truncate=True)
    assert_array_equal(list(ef.read_frames(path)), PLANES[:5])
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(ef.EllipseFitError, match="truncated"):
        list(ef.read_frames(path))


@pytest.mark.parametrize("is_marked_reduced", [0, 1])
def test_pyramid_levels_are_not_frames(path, is_marked_reduced):
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 2, 4):
            subfiletype = is_marked_reduced * (step > 1)
            tiff.write(GRAY_16[::step, ::step], tile=(32, 32), subfiletype=subfiletype, metadata=None)
    assert_array_equal(ef.read_image(path), GRAY_16)


def test_bilevel_files(path):
    tifffile.imwrite(path, GRAY < 120, photometric="miniswhite")
    assert_array_equal(ef.read_image(path), 255 * (GRAY >= 120))
    (image := Image.fromarray(GRAY).quantize(2)).save(path, bits=1)
    assert_array_equal(read_frame(path).pixels >> 8, image.convert("RGB"))


def test_rows_of_a_hyperstack_have_their_position_and_unit(cli, path):
    metadata = {"axes": "TZCYX", "unit": "um", "finterval": 0.5}
    tifffile.imwrite(path, PLANES.reshape(2, 3, 2, 120, 160), imagej=True, resolution=(4, 4), metadata=metadata)
    rows = parse_rows(cli("detect", path, "--channel", 1, "--top", 1).out)
    positions = [(row["frame"], row["time"], row["slice"], row["channel"]) for row in rows]
    assert len(rows) == 6 and positions[2:4] == [("5", "0.0", "2", "1"), ("7", "0.5", "0", "1")]
    assert float(rows[0]["a_µm"]) == pytest.approx(7.5, rel=0.01)
    for options, column, expected in (
        (["--unit", "mm"], "a_mm", 0.0075),
        (["--pixel-size", 2, "--unit", "m"], "a_m", 60),
    ):
        row = parse_rows(cli("detect", path, "--channel", 0, *options).out)[0]
        assert float(row[column]) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("command", ["detect", "size", "track"])
def test_non_square_pixels_are_named_as_the_cause_of_no_unit(cli, path, command):
    tifffile.imwrite(path, GRAY_16, imagej=True, resolution=(4, 2), metadata={"unit": "um"})
    cause = "a.tif: its pixels are 0.25 x 0.5 µm, which is not square"
    result = cli(command, path)
    assert result.code == 0 and cause in result.err and "µm" not in result.out
    result = cli(command, path, "--unit", "mm")
    assert result.code == 1 and cause in result.err


def test_non_square_pixels_are_not_pooled_with_square_ones(cli, tmp_path):
    for name, resolution in (("a.tif", (4, 4)), ("b.tif", (4, 2))):
        tifffile.imwrite(tmp_path / name, GRAY_16, imagej=True, resolution=resolution, metadata={"unit": "um"})
    result = cli("size", tmp_path)
    assert result.code == 1 and "b.tif: its pixels are 0.25 x 0.5 µm, which is not square" in result.err
