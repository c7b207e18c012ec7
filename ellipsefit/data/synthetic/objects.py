"""Objects with elliptical rims. Each is painted around an ellipse `params` (5,), and labels its rims."""

import cv2
import numpy as np

from ellipsefit.data.synthetic import clutter
from ellipsefit.data.synthetic.canvas import Mask, Material, is_rim_inside, scale_ellipse
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material, polar_to_cartesian, unit_to_image
from ellipsefit.geometry.measures import outline, rotate_vector

MAX_LINE_WIDTH = 3.0  # Pixels. A thinner ring is labeled by its centerline, a wider ring by both edges.
MIN_AXIS = 1.8  # Minimum minor semi-axis, in pixels.
FAR_END_SALIENCE = 0.35  # Data sets rarely label the half-occluded far end of a cylinder.


def _paint_face(renderer: SceneRenderer, params: np.ndarray, material: Material, salience: float = 1.0) -> None:
    renderer.canvas.paint_mask(renderer.canvas.rasterize_ellipse(params), material)
    if renderer.bernoulli(0.2):  # A worn or lit edge.
        edge = renderer.canvas.rasterize_rim(params, renderer.uniform(0.8, 2))
        renderer.canvas.paint_mask(
            edge, renderer.sample_lathed(params, renderer.sample_color()), renderer.uniform(0.3, 0.8)
        )
    renderer.canvas.add_label(params, salience)


def _paint_shadow(renderer: SceneRenderer, params: np.ndarray) -> None:
    if renderer.bernoulli(0.4):
        shadow = scale_ellipse(params, renderer.uniform(0.9, 1.1), renderer.rng.normal(0, 0.18 * params[3], 2))
        softness = 2 + params[3] * renderer.uniform(0.1, 0.6)
        renderer.canvas.paint_mask(
            renderer.canvas.rasterize_ellipse(shadow, softness), make_solid_material(0), renderer.uniform(0.2, 0.7)
        )


def project_axis(renderer: SceneRenderer, params: np.ndarray) -> np.ndarray:
    """Project one radius along the normal of the tilted circle `params` to an image offset (2,), in pixels."""
    length = params[2] * np.sqrt(max(1 - (params[3] / params[2]) ** 2, 0.02))
    return np.array(rotate_vector(0.0, length * renderer.choice([-1, 1]), params[4] + renderer.rng.normal(0, 0.05)))


def _paint_spokes(
    renderer: SceneRenderer, params: np.ndarray, inner: float, outer: float, count: int, width: float
) -> None:
    angles = np.arange(count) * 2 * np.pi / count + renderer.uniform(0, 7)
    lines = np.stack(
        [polar_to_cartesian(inner, angles + renderer.choice([0, 0, 0.6])), polar_to_cartesian(outer, angles)], 1
    )
    mask = renderer.canvas.rasterize_paths(unit_to_image(params, lines), width).intersect_ellipse(
        scale_ellipse(params, 0.98)
    )
    renderer.canvas.paint_mask(
        mask, renderer.sample_lathed(params, renderer.sample_color(renderer.get_color_at(params)))
    )


def _paint_markings(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint text, spokes, shapes or openings on the face `params`."""
    draw = renderer.rng.random()
    if params[3] < 5:
        return
    if draw < 0.2:
        clutter.paint_text(renderer, scale_ellipse(params, renderer.uniform(0.5, 0.95)))
    elif draw < 0.35:
        count = renderer.choice([5, 6, 8, 12, 24, 60])
        width = max(params[3] / count * renderer.uniform(0.3, 2), 0.6)
        _paint_spokes(renderer, params, renderer.choice([0.1, 0.3, 0.75]), renderer.uniform(0.85, 1), count, width)
    elif draw < 0.55:
        for _ in range(renderer.randint(1, 4)):
            center = unit_to_image(params, renderer.rng.uniform(-0.4, 0.4, (1, 2)))[0]
            clutter.paint_shape(
                renderer, np.array([*center, *np.sort(renderer.rng.uniform(0.1, 0.45, 2))[::-1] * params[3], draw * 99])
            )
    elif draw < 0.63:  # Openings, as in an alloy wheel.
        count, points = (
            renderer.randint(4, 9),
            clutter.sample_rough_outline(renderer, renderer.uniform(0.15, 0.25), 3, 3),
        )
        radius, angle = 0.62 + 0.22 * points[:, 0], (points[:, 1] * 0.3 + np.arange(count)[:, None]) * 2 * np.pi / count
        renderer.canvas.paint_mask(
            renderer.canvas.rasterize_paths(unit_to_image(params, polar_to_cartesian(radius, angle))),
            make_solid_material(renderer.sample_color() * 0.4),
        )


def paint_disc(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a coin, a button or a sign."""
    color = renderer.sample_color(renderer.get_color_at(params))
    _paint_shadow(renderer, params)
    _paint_face(renderer, params, renderer.sample_material(params, color))
    _paint_markings(renderer, params)


def paint_rough_disc(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint an approximate ellipse: a fruit, a cell or a milled edge."""
    amplitude, color = renderer.uniform(0.008, 0.04), renderer.sample_color(renderer.get_color_at(params))
    points = clutter.sample_rough_outline(renderer, amplitude, *renderer.choice([(3, 5), (3, 12), (12, 24)]))
    _paint_shadow(renderer, params)
    material = renderer.choice([renderer.sample_material, renderer.sample_sphere])(params, color)
    renderer.canvas.paint_mask(renderer.canvas.rasterize_paths(unit_to_image(params, points)[None]), material)
    renderer.canvas.add_label(params, min(1.3 - 15 * amplitude, 1))


def paint_ball(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a shaded sphere."""
    params = np.array([*params[:3], params[2] * renderer.uniform(0.92, 1), params[4]])
    color = renderer.sample_color(renderer.get_color_at(params))
    _paint_shadow(renderer, params)
    renderer.canvas.paint_mask(renderer.canvas.rasterize_ellipse(params), renderer.sample_sphere(params, color))
    if renderer.bernoulli(0.5):  # Seams, patches or reflections.
        seams = renderer.canvas.rasterize_paths(
            clutter.sample_bezier_curve(renderer, params), params[2] * renderer.log_uniform(0.04, 0.6)
        )
        marks = (
            seams.intersect_ellipse(params) if renderer.bernoulli(0.5) else renderer.canvas.rasterize_ellipse(params)
        )
        renderer.canvas.paint_mask(marks, renderer.sample_photo(renderer.sample_color()), renderer.uniform(0.2, 0.7))
    renderer.canvas.add_label(params)


def paint_ring(renderer: SceneRenderer, params: np.ndarray, ratio: float | None = None) -> None:
    """Paint a wire ring, a washer or a tire. `ratio` is that of the inner to the outer radius."""
    canvas, ratio = renderer.canvas, ratio or 1 - renderer.log_uniform(0.02, 0.55)
    material = renderer.choice([renderer.sample_matte, renderer.sample_lathed, renderer.sample_material])(
        params, renderer.sample_color(renderer.get_color_at(params))
    )
    width = params[3] * (1 - ratio)
    if width < MAX_LINE_WIDTH or params[3] - width < MIN_AXIS:
        canvas.paint_mask(
            canvas.rasterize_rim(params, float(np.clip(width, 0.9, min(MAX_LINE_WIDTH, params[3] / 2)))), material
        )
        canvas.add_label(params)
        return
    inner = scale_ellipse(params, ratio) if renderer.bernoulli(0.5) else params - [0, 0, width, width, 0]
    canvas.paint_mask(canvas.rasterize_ellipse(params).subtract_ellipse(inner), material)
    canvas.add_label(params)
    canvas.add_label(inner)


def paint_nested_discs(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint nested faces: a plate, a lens, a dial or a car wheel."""
    color, axis = (
        renderer.sample_color(renderer.get_color_at(params)),
        project_axis(renderer, params) * renderer.choice([0, 0.3, 0.7]),
    )
    _paint_shadow(renderer, params)
    for _ in range(renderer.randint(2, 4)):
        _paint_face(renderer, params, renderer.sample_material(params, color))
        ratio = min(1 - renderer.log_uniform(0.07, 0.65), 1 - 2.2 / params[3])
        if params[3] * ratio < MIN_AXIS:
            return
        previous, params = (
            params,
            scale_ellipse(params, ratio, axis * (1 - ratio) * params[3] / np.hypot(*params[2:4]) * 0.9),
        )
        axis = axis * ratio
        color = renderer.sample_color(color) if renderer.bernoulli(0.7) else color * renderer.uniform(0.6, 1.4)
    _paint_markings(renderer, previous)


def paint_wheel(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a spoked wheel, often occluded by its frame."""
    if renderer.bernoulli(0.5):
        _paint_spokes(renderer, params, 0.06, 1, renderer.randint(16, 36), renderer.uniform(0.3, 0.8))
    else:
        _paint_spokes(
            renderer, params, 0.05, 1, renderer.randint(5, 16), max(params[3] * renderer.uniform(0.03, 0.1), 1)
        )
    ratio = renderer.uniform(0.7, 0.94)
    if renderer.bernoulli(0.4):
        paint_ring(renderer, scale_ellipse(params, ratio), renderer.uniform(0.88, 0.96))
    paint_ring(renderer, params, ratio)
    if params[3] > 15:
        paint_disc(renderer, scale_ellipse(params, renderer.uniform(0.12, 0.3)))
    for _ in range(renderer.choice([0, 1, 1, 2, 4])):
        clutter.paint_bars(
            renderer, scale_ellipse(params, 1, renderer.rng.normal(0, renderer.choice([0, 0.5]) * params[3], 2))
        )


def _rasterize_hull(renderer: SceneRenderer, top: np.ndarray, base: np.ndarray) -> Mask:
    """Rasterize the silhouette of a cylinder or cone with the ends `top` and `base`."""
    corners = cv2.convexHull(outline(np.stack([top, base]), 96).reshape(-1, 2).astype(np.float32))
    return renderer.canvas.rasterize_paths(corners.reshape(1, -1, 2))


def _paint_cylinder(renderer: SceneRenderer, top: np.ndarray, base: np.ndarray, color: np.ndarray) -> None:
    """Paint the outer wall between the ends `top` and `base`."""
    material = (
        renderer.sample_cylinder(top, color)
        if renderer.bernoulli(0.75)
        else renderer.sample_photo(color, renderer.uniform(0.3, 1))
    )
    renderer.canvas.paint_mask(_rasterize_hull(renderer, top, base), material)
    is_near_side = (outline(base, 32) - base[:2]) @ (base[:2] - top[:2]) > 0
    renderer.canvas.add_label(base, FAR_END_SALIENCE, is_near_side & ~is_rim_inside(base, top))


def _paint_bore(
    renderer: SceneRenderer, opening: np.ndarray, floor: np.ndarray, wall: np.ndarray, bottom: Material
) -> None:
    """Paint a bore, and the part of its `floor` that is visible through its `opening`."""
    canvas = renderer.canvas
    canvas.paint_mask(
        canvas.rasterize_ellipse(opening),
        renderer.choice([renderer.sample_cylinder, renderer.sample_cylinder, renderer.sample_lathed])(opening, wall),
    )
    canvas.paint_mask(canvas.rasterize_ellipse(floor).intersect_ellipse(opening), bottom)
    is_visible = is_rim_inside(floor, opening)
    canvas.add_label(floor, 1.0 if is_visible.mean() > 0.65 else FAR_END_SALIENCE, is_visible)
    canvas.add_label(opening)


def _paint_thread(renderer: SceneRenderer, opening: np.ndarray, axis: np.ndarray, wall: np.ndarray) -> None:
    """Paint a tapped hole. The crests of its thread are not labeled."""
    canvas, pitch = renderer.canvas, max(opening[3] * renderer.uniform(0.15, 0.35), 2)
    canvas.paint_mask(canvas.rasterize_ellipse(opening), renderer.sample_cylinder(opening, wall))
    crest, step = (
        renderer.sample_cylinder(opening, wall * renderer.choice([0.4, 1.8]) + 15),
        axis / np.hypot(*axis) * pitch,
    )
    for turn_index in range(1, renderer.randint(3, 8)):
        canvas.paint_mask(
            canvas.rasterize_rim(scale_ellipse(opening, 1, step * turn_index), pitch / 2.5).intersect_ellipse(opening),
            crest,
        )
    canvas.add_label(opening)


def paint_holes(
    renderer: SceneRenderer,
    ellipses: list[np.ndarray],
    axis: np.ndarray,
    face: np.ndarray,
    background_color: np.ndarray,
) -> None:
    """Paint holes of one type in a surface of color `face`. `axis` (2,) is the floor's offset per unit of depth."""
    depth, wall = renderer.log_uniform(0.3, 4), face * renderer.uniform(0.05, 0.75)
    chamfer = renderer.uniform(1.25, 1.6) if renderer.bernoulli(0.2) else 0
    bottom = make_solid_material(
        renderer.choice([background_color, background_color, wall * 0.3, wall * 0.3, face * renderer.uniform(1, 1.8)])
    )
    if renderer.bernoulli(0.3):  # Bright metal inside.
        wall = face * renderer.uniform(0.55, 1.4)
    dimple = renderer.sample_color(face) * 0.3 + face * renderer.uniform(0.2, 1.1)
    kind, azimuth = (
        renderer.weighted_choice({"bore": 5, "thread": 1.2, "dimple": 1.3, "pit": 2.5}),
        renderer.uniform(0, 7),
    )
    burr = face * renderer.uniform(1.2, 2) if renderer.bernoulli(0.25) else None
    for ellipse in ellipses:
        if ellipse[3] >= MIN_AXIS:
            with renderer.canvas.group_labels():
                if chamfer and ellipse[3] > 4:
                    _paint_face(
                        renderer, scale_ellipse(ellipse, chamfer), renderer.sample_lathed(ellipse, face * 0.85), 0.8
                    )
                if burr is not None:
                    glint = scale_ellipse(ellipse, 1, polar_to_cartesian(renderer.uniform(0.5, 1.4), np.array(azimuth)))
                    renderer.canvas.paint_mask(
                        renderer.canvas.rasterize_ellipse(glint), renderer.sample_lathed(ellipse, burr)
                    )
                if kind == "bore":
                    _paint_bore(
                        renderer, ellipse, scale_ellipse(ellipse, 0.97, axis * ellipse[2] * depth), wall, bottom
                    )
                elif kind == "thread":
                    _paint_thread(renderer, ellipse, axis, wall)
                elif kind == "dimple":
                    _paint_face(renderer, ellipse, renderer.sample_sphere(ellipse, dimple))
                else:
                    _paint_face(renderer, ellipse, renderer.sample_pit(ellipse, face, azimuth, 1 + depth))


def paint_hole(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a hole in the surface under `params`."""
    face = np.maximum(renderer.get_color_at(params), 45)
    paint_holes(renderer, [params], project_axis(renderer, params) / params[2], face, renderer.sample_color())


def paint_flange(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a lathed part: a thick disc with bolt holes, steps and a bore."""
    background_color, axis = renderer.get_color_at(params), project_axis(renderer, params)
    metal = renderer.uniform(50, 225) + renderer.rng.normal(0, 8, 3)
    base = scale_ellipse(params, 1, axis * renderer.uniform(0.05, 0.4))
    _paint_shadow(renderer, base)
    _paint_cylinder(renderer, params, base, metal * renderer.uniform(0.5, 1.1))
    _paint_face(
        renderer,
        params,
        renderer.choice([renderer.sample_matte, renderer.sample_lathed, renderer.sample_material])(params, metal),
    )
    if renderer.bernoulli(0.8):
        count = renderer.choice([3, 4, 4, 6, 8, 8, 12, 16])
        centers = unit_to_image(
            params, polar_to_cartesian(0.8, np.arange(count) * 2 * np.pi / count + renderer.uniform(0, 7))
        )
        size = renderer.uniform(0.05, min(0.13, 1.6 / count))
        paint_holes(
            renderer,
            [scale_ellipse(params, size, center - params[:2]) for center in centers],
            axis / params[2],
            metal,
            background_color,
        )
    step = scale_ellipse(params, renderer.uniform(0.5, 0.66))
    for _ in range(renderer.randint(0, 2)):
        top = scale_ellipse(step, renderer.uniform(0.85, 1), -axis * renderer.log_uniform(0.02, 0.4))
        _paint_cylinder(renderer, top, step, metal * renderer.uniform(0.5, 1.1))
        _paint_face(renderer, top, renderer.sample_lathed(top, metal * renderer.uniform(0.8, 1.2)))
        step = scale_ellipse(top, renderer.uniform(0.65, 0.88))
    paint_holes(renderer, [step], axis / params[2] * 0.6, metal * 1.3, background_color)


def paint_cup(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a cup, a bowl, a can or a pipe, at times on a saucer."""
    axis, color = project_axis(renderer, params), renderer.sample_color(renderer.get_color_at(params))
    base = scale_ellipse(params, renderer.choice([1, renderer.uniform(0.5, 1)]), axis * renderer.log_uniform(0.2, 2.2))
    if renderer.bernoulli(0.25):
        paint_nested_discs(renderer, scale_ellipse(base, renderer.uniform(1.4, 2.2)))
    _paint_shadow(renderer, base)
    _paint_cylinder(renderer, params, base, color * renderer.uniform(0.6, 1))
    _paint_face(renderer, params, renderer.sample_matte(params, color + renderer.uniform(-15, 50)))
    if renderer.bernoulli(0.35):
        _paint_markings(renderer, params)
        return
    opening = scale_ellipse(params, 1 - renderer.log_uniform(0.03, 0.22))
    if params[3] - opening[3] < MAX_LINE_WIDTH * 0.7:  # A thin lip is one rim.
        renderer.canvas.labels.pop()
    level = scale_ellipse(opening, renderer.uniform(0.55, 0.95), axis * renderer.log_uniform(0.05, 0.9))
    _paint_bore(
        renderer,
        opening,
        level,
        color * renderer.uniform(0.5, 1),
        renderer.sample_material(level, renderer.sample_color(color)),
    )
    if renderer.bernoulli(0.3):
        clutter.paint_bars(renderer, scale_ellipse(params, 0.8))


def paint_glass(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a drinking glass: a thin rim and a translucent body, at times with a liquid."""
    canvas, axis = renderer.canvas, project_axis(renderer, params)
    height, taper = renderer.uniform(0.8, 3), renderer.uniform(0.6, 1)
    tint = renderer.sample_color(renderer.get_color_at(params))
    base = scale_ellipse(params, taper, axis * height)
    canvas.paint_mask(_rasterize_hull(renderer, params, base), renderer.sample_cylinder(params, tint), 0.25)
    if renderer.bernoulli(0.6):
        depth_fraction = renderer.uniform(0.2, 0.7)
        level, liquid_color = (
            scale_ellipse(params, 0.96 - (1 - taper) * depth_fraction, axis * height * depth_fraction),
            renderer.sample_color(tint),
        )
        canvas.paint_mask(
            _rasterize_hull(renderer, level, base), renderer.sample_cylinder(level, liquid_color * 0.7), 0.75
        )
        _paint_face(renderer, level, renderer.sample_matte(level, liquid_color))
    canvas.paint_mask(
        canvas.rasterize_rim(params, renderer.uniform(0.9, 2.5)),
        renderer.sample_lathed(params, tint),
        renderer.uniform(0.4, 1),
    )
    canvas.add_label(params)


def paint_can(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a can, a candle or a pin, whose end often has little contrast with the background."""
    background_color = renderer.get_color_at(params)
    end = background_color + renderer.rng.normal(0, 18) if renderer.bernoulli(0.5) else renderer.sample_color()
    _paint_cylinder(
        renderer,
        params,
        scale_ellipse(params, 1, project_axis(renderer, params) * renderer.uniform(0.4, 3)),
        renderer.sample_color(end),
    )
    _paint_face(renderer, params, renderer.sample_matte(params, end))
    if renderer.bernoulli(0.5):
        renderer.canvas.paint_mask(
            renderer.canvas.rasterize_rim(params, 1.2), renderer.sample_lathed(params, end * 0.8), 0.7
        )


def replicate_ellipse(renderer: SceneRenderer, params: np.ndarray, column_count: int, row_count: int) -> np.ndarray:
    """Replicate the ellipse `params` on a lattice under perspective, and return the copies (N, 5) in the image."""
    grid = np.stack(
        np.meshgrid(np.arange(column_count) - column_count // 2, np.arange(row_count) - row_count // 2), -1
    ).reshape(-1, 2)
    pitch = renderer.uniform(2.2, 4.5)
    u, v = rotate_vector(pitch * grid[:, 0], pitch * grid[:, 1], np.array(renderer.uniform(0, 7)))
    depth = (1 + grid @ renderer.rng.normal(0, 0.025, 2)).clip(0.6, 1.6)
    centers = unit_to_image(params, np.stack([u, v], -1) / depth[:, None])
    ellipses = np.column_stack([centers, params[2:4] / depth[:, None] ** 1.3, np.full(len(grid), params[4])])
    is_inside = (abs(centers - renderer.size / 2) < renderer.size / 2 + params[2]).all(1)
    return ellipses[is_inside & (ellipses[:, 3] >= MIN_AXIS)]


def paint_panel(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a plate with rows of holes or keys."""
    face = renderer.sample_color()
    if renderer.bernoulli(0.7):
        board = scale_ellipse(params, renderer.uniform(6, 12))
        corners = unit_to_image(board, polar_to_cartesian(1.0, np.arange(4) * np.pi / 2 + renderer.uniform(0, 7)))
        renderer.canvas.paint_mask(
            renderer.canvas.rasterize_paths(corners[None]), renderer.sample_material(board, face)
        )
    ellipses = [
        ellipse
        for ellipse in replicate_ellipse(renderer, params, renderer.randint(2, 5), renderer.randint(1, 4))
        if renderer.bernoulli(0.85)
    ]
    axis, color, height = (
        project_axis(renderer, params) / params[2],
        renderer.sample_color(face),
        renderer.choice([0, 0, 0.3, 0.8]),
    )
    if renderer.bernoulli(0.45):
        paint_holes(renderer, ellipses, axis, np.maximum(face, 45), color)
        return
    sample_material, has_text = (
        renderer.choice([renderer.sample_matte, renderer.sample_sphere, renderer.sample_material]),
        renderer.bernoulli(0.4),
    )
    for ellipse in ellipses:
        with renderer.canvas.group_labels():
            if height:
                _paint_cylinder(renderer, ellipse, scale_ellipse(ellipse, 1, axis * ellipse[2] * height), color * 0.5)
            _paint_face(renderer, ellipse, sample_material(ellipse, color))
        if has_text and ellipse[3] > 4:
            clutter.paint_text(renderer, scale_ellipse(ellipse, 0.7))


def paint_heap(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint overlapping objects of one type."""
    paint_object = renderer.choice([paint_disc, paint_ball, paint_rough_disc, paint_ring, paint_can, paint_wheel])
    for _ in range(renderer.randint(2, 6)):
        with renderer.canvas.group_labels():
            paint_object(
                renderer, scale_ellipse(params, renderer.uniform(0.8, 1.2), renderer.rng.normal(0, 1.2 * params[2], 2))
            )
