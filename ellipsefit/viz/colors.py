"""The colors of classes, tracks and plot series, shared by overlays, reports and the labeller."""

import colorsys

type Color = tuple[int, int, int]

# Legible on both white and black.
PALETTE: tuple[Color, ...] = (
    (255, 176, 0),
    (0, 210, 150),
    (160, 130, 255),
    (235, 95, 20),
    (230, 130, 190),
    (40, 110, 255),
    (170, 200, 40),
    (170, 120, 80),
    (0, 160, 180),
    (220, 30, 70),
)
GOLDEN_ANGLE = (3 - 5**0.5) / 2  # Turns. Successive multiples never repeat, and are far apart.


def get_series_color(index: int) -> Color:
    """Return the RGB color of the series with this zero-based index. Colors beyond `PALETTE` are generated."""
    if index < len(PALETTE):
        return PALETTE[index]
    red, green, blue = colorsys.hls_to_rgb(index * GOLDEN_ANGLE % 1, (0.4, 0.55, 0.7)[index % 3], 0.75)
    return round(255 * red), round(255 * green), round(255 * blue)


def get_track_color(track_id: int) -> Color:
    """Return the RGB color of a track. Track ids start at 1."""
    return get_series_color(track_id - 1)


def to_css_color(color: Color) -> str:
    """Format an RGB color as ``#rrggbb``."""
    return f"#{bytes(color).hex()}"
