"""Layouts of rim scenes. Each paints and labels a whole canvas."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import product

import cv2
import numpy as np

from ellipsefit.data.synthetic import clutter, objects
from ellipsefit.data.synthetic.canvas import is_rim_inside, scale_ellipse
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material, unit_to_image
from ellipsefit.geometry.measures import outline, rotate_vector
from ellipsefit.geometry.overlap import iou

# (painter, minimum and maximum major semi-axis in pixels): relative frequency.
OBJECT_WEIGHTS = {
    (objects.paint_disc, 3.5, 125): 2.6,
    (objects.paint_rough_disc, 6, 90): 1.0,
    (objects.paint_ball, 4, 90): 1.0,
    (objects.paint_ring, 5, 120): 1.3,
    (objects.paint_nested_discs, 8, 125): 2.2,
    (objects.paint_wheel, 14, 115): 1.9,
    (objects.paint_hole, 2.5, 40): 1.3,
    (objects.paint_hole, 2.8, 9): 0.8,
    (objects.paint_flange, 35, 130): 1.8,
    (objects.paint_cup, 12, 120): 1.9,
    (objects.paint_glass, 12, 90): 0.6,
    (objects.paint_can, 8, 70): 0.9,
    (objects.paint_panel, 2.8, 16): 2.0,
    (objects.paint_heap, 7, 45): 0.4,
}


def paint_background(renderer: SceneRenderer, photo_probability: float) -> None:
    """Fill the canvas with a photo, with `photo_probability`, or else with a smooth color."""
    canvas, extent = renderer.canvas, np.array([0.5, 0.5, 0.65, 0.65, 0]) * renderer.size
    if not renderer.bernoulli(photo_probability):
        plain_material = (
            make_solid_material(renderer.uniform(235, 270))
            if renderer.bernoulli(0.35)
            else renderer.sample_matte(extent, renderer.sample_color())
        )
        canvas.paint_mask(canvas.make_full_mask(), plain_material)
        return
    is_recolored = renderer.bernoulli(0.5)
    material = (
        renderer.sample_photo(renderer.sample_color() * 0.6 + 50, renderer.log_uniform(0.4, 1.6))
        if is_recolored
        else renderer.sample_photo()
    )
    canvas.paint_mask(canvas.make_full_mask(), material)
    if renderer.bernoulli(0.3):  # Warping the photo's straight lines gives curved edges as negative examples.
        knots = renderer.rng.normal(0, renderer.uniform(4, 16), (5, 5, 2)).astype(np.float32)
        flow = cv2.resize(knots, (renderer.size, renderer.size), interpolation=cv2.INTER_CUBIC)
        flow = flow + np.indices((renderer.size, renderer.size), np.float32)[::-1].transpose(1, 2, 0)
        canvas.image = cv2.remap(
            canvas.image, flow[..., 0], flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )


def paint_mixed_objects(renderer: SceneRenderer) -> None:
    """Paint objects of several types among distractors."""
    paint_background(renderer, 0.68)
    for _ in range(renderer.randint(0, 6)):
        clutter.paint_distractor(renderer, renderer.sample_ellipse(6, 110))
    object_types = [renderer.weighted_choice(OBJECT_WEIGHTS) for _ in range(renderer.randint(2, 8))]
    instances = [
        (paint_object, renderer.sample_ellipse(min_radius, max_radius))
        for paint_object, min_radius, max_radius in object_types
    ]
    for paint_object, params in sorted(instances, key=lambda item: -item[1][2]):
        with (
            nullcontext()
            if paint_object in (objects.paint_panel, objects.paint_heap)
            else renderer.canvas.group_labels()
        ):
            paint_object(renderer, params)
        if renderer.bernoulli(0.2):
            occluder = scale_ellipse(params, renderer.uniform(0.3, 0.9), renderer.rng.normal(0, 0.7 * params[2], 2))
            clutter.paint_distractor(renderer, occluder)
    for _ in range(renderer.randint(0, 3)):
        clutter.paint_distractor(renderer, renderer.sample_ellipse(3, 30))


def paint_clutter_only(renderer: SceneRenderer) -> None:
    """Paint a background and distractors, without ellipses."""
    paint_background(renderer, 0.85)
    if renderer.bernoulli(0.12):
        noise = renderer.rng.normal(
            128, renderer.uniform(20, 70), (renderer.size, renderer.size, renderer.choice([1, 3]))
        )
        renderer.canvas.image[:] = noise.clip(0, 255)
    elif renderer.bernoulli(0.7):
        for _ in range(renderer.randint(2, 16)):
            clutter.paint_distractor(renderer, renderer.sample_ellipse(4, 100))


def paint_target(renderer: SceneRenderer) -> None:
    """Paint a calibration grid of dots or rings."""
    canvas = renderer.canvas
    paint_background(renderer, 0.0)
    first = renderer.sample_ellipse(renderer.choice([2.3, 6, 6]), renderer.choice([14, 26]))
    background = renderer.get_color_at(first)
    foreground = make_solid_material(
        background * renderer.uniform(0.05, 0.5) if background.mean() > 70 else background + renderer.uniform(70, 160)
    )
    ratio = renderer.choice(
        [0, renderer.uniform(0.2, 0.45), renderer.uniform(0.25, 0.45), renderer.uniform(0.25, 0.72)]
    )
    for ellipse in objects.replicate_ellipse(renderer, first, renderer.randint(3, 8), renderer.randint(3, 8)):
        inner = scale_ellipse(ellipse, ratio)
        has_hole = inner[3] > 1.2
        canvas.paint_mask(
            canvas.rasterize_ellipse(ellipse).subtract_ellipse(inner)
            if has_hole
            else canvas.rasterize_ellipse(ellipse),
            foreground,
        )
        with canvas.group_labels():
            canvas.add_label(ellipse)
            if has_hole:
                canvas.add_label(inner)


def paint_dots(renderer: SceneRenderer) -> None:
    """Paint widely spaced dots, a few pixels in radius, on a plain background."""
    paint_background(renderer, 0.0)
    radius, spacing, min_axis_ratio = (
        renderer.uniform(2.0, 4.2),
        renderer.uniform(18, 80),
        renderer.choice([0.85, 0.55]),
    )
    foreground = make_solid_material(renderer.sample_color(renderer.get_color_at(np.full(5, renderer.size / 2))))
    for x, y in product(np.arange(spacing / 2, renderer.size, spacing), repeat=2):
        center = np.array([x, y]) + renderer.rng.uniform(-0.25, 0.25, 2) * spacing
        a = radius * renderer.uniform(1, 1.2)
        ellipse = np.array([*center, a, max(a * renderer.uniform(min_axis_ratio, 1), 1.7), renderer.uniform(0, np.pi)])
        renderer.canvas.paint_mask(renderer.canvas.rasterize_ellipse(ellipse), foreground)
        renderer.canvas.add_label(ellipse)


def paint_rings(renderer: SceneRenderer) -> None:
    """Paint a few thin or soft concentric rings, as in a diffraction pattern or at the end of a tube."""
    paint_background(renderer, 0.1)
    canvas, ellipse = renderer.canvas, renderer.sample_ellipse(25, 145)
    foreground, width = (
        make_solid_material(renderer.sample_color(renderer.get_color_at(ellipse))),
        renderer.log_uniform(1, 6),
    )
    is_ridge, step = renderer.bernoulli(0.6), renderer.choice([0.07, 0.15, 0.3])
    with canvas.group_labels():
        for _ in range(renderer.randint(1, 5)):
            line = canvas.rasterize_ellipse(ellipse, 6 * width)
            across = line.compute_distance(ellipse) / width
            profile = np.exp(-2 * np.minimum(across**2, 20)) if is_ridge else 1 - (0.5 + across * width).clip(0, 1)
            canvas.paint_mask(line._replace(alpha=profile), foreground, renderer.uniform(0.5, 0.8) if is_ridge else 1)
            canvas.add_label(ellipse)
            foreground = (
                foreground if is_ridge else make_solid_material(renderer.sample_color(renderer.get_color_at(ellipse)))
            )
            gap = max(ellipse[3] * step * renderer.uniform(0.7, 1.5), 3 * width if is_ridge else 3.5)
            if ellipse[3] - gap < 4:
                return
            ellipse = scale_ellipse(ellipse, 1 - gap / ellipse[3])


def paint_occluded_disc(renderer: SceneRenderer) -> None:
    """Paint a disc behind a straight edge: a pupil under an eyelid, or a sessile drop in silhouette."""
    paint_background(renderer, 0.15)
    canvas, ellipse = renderer.canvas, renderer.sample_ellipse(18, 110)
    ellipse[:2] = renderer.size * renderer.rng.uniform(0.3, 0.7, 2)
    ellipse[3] = max(ellipse[3], 0.6 * ellipse[2])
    foreground, is_drop = (
        make_solid_material(renderer.sample_color(renderer.get_color_at(ellipse))),
        renderer.bernoulli(0.4),
    )
    rim = clutter.sample_rough_outline(renderer, 0.001 if is_drop else renderer.uniform(0.001, 0.025))
    canvas.paint_mask(canvas.rasterize_paths(unit_to_image(ellipse, rim)[None]), foreground)
    canvas.add_label(ellipse)
    angle, depth = renderer.uniform(0, 7), renderer.uniform(-0.6, 0.5) if is_drop else renderer.uniform(-0.1, 0.75)
    corners = np.stack(
        rotate_vector(np.array([depth, depth, 30, 30]), np.array([-30, 30, 30, -30]), np.array(angle)), 1
    )
    occluder = canvas.rasterize_paths(unit_to_image(ellipse, corners)[None])
    canvas.paint_mask(
        occluder, foreground if is_drop else renderer.sample_photo(renderer.sample_color(), renderer.uniform(0.3, 1.5))
    )


def _sample_distinct_ellipses(renderer: SceneRenderer, min_radius: float, max_radius: float, count: int) -> np.ndarray:
    """Sample up to `count` ellipses (N, 5), of which no two have an IoU above 0.45."""
    ellipses = np.array([renderer.sample_ellipse(min_radius, max_radius) for _ in range(count)])
    ellipses[:, 3] = np.maximum(ellipses[:, 3], ellipses[:, 2] * renderer.choice([0.1, 0.3, 0.3]))
    if renderer.bernoulli(0.15):  # Two ellipses with a common center.
        ellipses[1] = ellipses[0] + [0, 0, 0, 0, renderer.uniform(0.5, 2.6)]
    return ellipses[~np.triu(iou(ellipses[:, None], ellipses) > 0.45, 1).any(0)]


def _label_union(renderer: SceneRenderer, ellipses: np.ndarray) -> None:
    for ellipse in ellipses:
        renderer.canvas.add_label(ellipse, is_drawn=~is_rim_inside(ellipse, ellipses).any(0))


def paint_line_art(renderer: SceneRenderer) -> None:
    """Paint outlines that cross, occlude each other, merge or have gaps."""
    canvas, is_dark = renderer.canvas, renderer.bernoulli(0.8)
    background, foreground = (
        make_solid_material(255 if is_dark else 0),
        make_solid_material(renderer.choice([0, 0, renderer.uniform(0, 120)]) if is_dark else 255),
    )
    canvas.paint_mask(canvas.make_full_mask(), background)
    width = renderer.choice([1.0, 1.0, renderer.uniform(1, 3)])
    ellipses = _sample_distinct_ellipses(
        renderer, renderer.uniform(9, 22), renderer.uniform(40, 85), renderer.randint(4, 15)
    )
    style = renderer.weighted_choice({"merged": 4, "crossing": 2, "stacked": 1, "broken": 2})
    for ellipse in ellipses:
        if style == "stacked":
            canvas.paint_mask(canvas.rasterize_ellipse(ellipse), background)
        line, is_drawn = canvas.rasterize_rim(ellipse, width), None
        if style == "broken":
            rim = outline(ellipse, 32)
            gaps = np.array(
                [
                    [*renderer.choice(rim), *[ellipse[3] * renderer.uniform(0.15, 0.9)] * 2, 0]
                    for _ in range(renderer.randint(1, 4))
                ]
            )
            for gap in gaps:
                line = line.subtract_ellipse(gap)
            is_drawn = ~is_rim_inside(ellipse, gaps).any(0)
        canvas.paint_mask(line, foreground)
        if style != "merged":
            canvas.add_label(ellipse, is_drawn=is_drawn)
    if style == "merged":
        for ellipse in ellipses[ellipses[:, 3] > width]:
            canvas.paint_mask(
                canvas.rasterize_ellipse(ellipse - [0, 0, width / 2 + 0.3, width / 2 + 0.3, 0]), background
            )
        _label_union(renderer, ellipses)
    for _ in range(renderer.choice([0, 0, 3])):
        canvas.paint_mask(
            canvas.rasterize_paths(clutter.sample_bezier_curve(renderer, renderer.sample_ellipse(20, 90)), width),
            foreground,
        )
    if renderer.bernoulli(0.5):  # Without anti-aliasing.
        max_level, min_level = canvas.image.max(), canvas.image.min()
        canvas.image = np.where(canvas.image > max_level / 2 + min_level / 2, max_level, min_level)


def paint_thin_ellipses(renderer: SceneRenderer) -> None:
    """Paint crossing ellipses of high aspect ratio, often with a common center."""
    paint_background(renderer, 0.2)
    ellipses = np.array([renderer.sample_ellipse(20, 95) for _ in range(renderer.randint(2, 6))])
    ellipses[:, 3] = np.maximum(ellipses[:, 2] / renderer.rng.uniform(3, 13, len(ellipses)), 2.5)
    if renderer.bernoulli(0.7):
        ellipses[1] = scale_ellipse(
            ellipses[0],
            renderer.choice([1, renderer.uniform(0.7, 1.3)]),
            renderer.rng.normal(0, renderer.choice([0, 0, 8]), 2),
        )
        ellipses[1, 4] = (ellipses[1, 4] + renderer.uniform(0.5, 2.6)) % np.pi
    canvas, foreground, style = (
        renderer.canvas,
        make_solid_material(renderer.sample_color(renderer.get_color_at(ellipses[0]))),
        renderer.weighted_choice({"merged": 3, "lines": 1, "stacked": 1}),
    )
    width = renderer.uniform(1, 2.5)
    for ellipse in ellipses:
        foreground = (
            make_solid_material(renderer.sample_color(renderer.get_color_at(ellipse)))
            if style == "stacked"
            else foreground
        )
        canvas.paint_mask(
            canvas.rasterize_rim(ellipse, width) if style == "lines" else canvas.rasterize_ellipse(ellipse), foreground
        )
        if style != "merged":
            canvas.add_label(ellipse)
    if style == "merged":
        _label_union(renderer, ellipses)


def paint_silhouettes(renderer: SceneRenderer) -> None:
    """Paint overlapping ellipses of one material, whose silhouettes merge."""
    paint_background(renderer, 0.15)
    size = renderer.log_uniform(5, 45)
    ellipses = _sample_distinct_ellipses(renderer, size * 0.6, size * 1.6, renderer.randint(2, int(5 + 200 / size)))
    material = renderer.sample_material(
        scale_ellipse(ellipses[0], 100 / size), renderer.sample_color(renderer.get_color_at(ellipses[0]))
    )
    softness = renderer.choice([1, 1, renderer.uniform(1, max(size / 5, 1))])
    for ellipse in ellipses:
        renderer.canvas.paint_mask(renderer.canvas.rasterize_ellipse(ellipse, softness), material)
    _label_union(renderer, ellipses)


# (painter, visible fraction of a rim at which its salience is 0.5): relative frequency.
type LayoutWeights = dict[tuple[Callable[[SceneRenderer], None], float], float]
LAYOUTS: LayoutWeights = {
    (paint_mixed_objects, 0.48): 73.0,
    (paint_clutter_only, 0.5): 7.0,
    (paint_target, 0.42): 11.0,
    (paint_dots, 0.42): 4.0,
    (paint_line_art, 0.3): 11.0,
    (paint_silhouettes, 0.38): 5.0,
    (paint_thin_ellipses, 0.42): 3.0,
    (paint_rings, 0.42): 3.0,
    (paint_occluded_disc, 0.2): 5.0,
}
