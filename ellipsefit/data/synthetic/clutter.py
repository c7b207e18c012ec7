"""Non-elliptical distractors, which occlude rims and serve as negative examples."""

import cv2
import numpy as np

from ellipsefit.data.synthetic.canvas import Mask, scale_ellipse
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material, polar_to_cartesian, unit_to_image

CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 97)
NON_ELLIPTICAL_LETTERS = "AEFHKLMNRSTVWXYZBPUJ234578afhkmnrstuvwxyz&?%"  # None of these resembles an ellipse.
WORD_LETTERS = NON_ELLIPTICAL_LETTERS + "ooooeeeaOOO000CDGQSbcdgpq689"  # Round letters within a word are negatives.


def sample_rough_outline(
    renderer: SceneRenderer, amplitude: float, min_order: int = 3, max_order: int = 6
) -> np.ndarray:
    """Sample a closed outline (P, 2) whose radius deviates from 1 by the RMS `amplitude`."""
    orders = np.arange(min_order, max_order + 1)[:, None]
    waves = (
        renderer.rng.normal(0, 1, orders.shape)
        / orders
        * np.cos(orders * CIRCLE_ANGLES + renderer.rng.uniform(0, 7, orders.shape))
    )
    return polar_to_cartesian(1 + amplitude * waves.sum(0) / waves.sum(0).std(), CIRCLE_ANGLES)


def _sample_polygon(renderer: SceneRenderer) -> np.ndarray:
    corner_count = renderer.randint(3, 6)
    angles = (
        (np.arange(corner_count) + renderer.rng.normal(0, renderer.choice([0, 0.2]), corner_count))
        * 2
        * np.pi
        / corner_count
    )
    return polar_to_cartesian(1.0, np.append(angles, angles[0]) + renderer.uniform(0, 7))


def _sample_rounded_box(renderer: SceneRenderer) -> np.ndarray:
    radius = renderer.uniform(0.02, 0.6)
    angles = np.append(CIRCLE_ANGLES[:-1], 0) + 0.01
    return polar_to_cartesian(radius, angles) + np.sign(polar_to_cartesian(1.0, angles)) * (1 - radius)


def _sample_capsule(renderer: SceneRenderer) -> np.ndarray:
    points = _sample_rounded_box(renderer)
    return points * [1, renderer.uniform(0.15, 0.6)]


def _sample_leaf(renderer: SceneRenderer) -> np.ndarray:
    x = np.cos(CIRCLE_ANGLES)
    return np.stack([x, np.sign(np.sin(CIRCLE_ANGLES)) * (1 - x * x) * (1 + renderer.uniform(0, 0.8) * x) * 0.6], -1)


def _sample_blob(renderer: SceneRenderer) -> np.ndarray:
    return sample_rough_outline(renderer, renderer.uniform(0.08, 0.28), max_order=renderer.randint(4, 9))


def paint_shape(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a filled or outlined shape about the size of the ellipse `params`, at times nested or repeated."""
    sample_outline = renderer.weighted_choice(
        {_sample_polygon: 3, _sample_rounded_box: 3, _sample_capsule: 1, _sample_leaf: 1, _sample_blob: 4}
    )
    points, canvas = sample_outline(renderer), renderer.canvas
    ellipses = [params]
    if params[2] < 20 and renderer.bernoulli(0.3):
        step = polar_to_cartesian(params[2] * renderer.uniform(2.3, 4), np.array(renderer.uniform(0, 7)))
        ellipses = [scale_ellipse(params, 1, step * index) for index in range(renderer.randint(2, 6))]
    for factor in (1, renderer.uniform(0.5, 0.9))[: 1 + renderer.bernoulli(0.3)]:
        paths = np.stack([unit_to_image(scale_ellipse(ellipse, factor), points) for ellipse in ellipses])
        color = renderer.sample_color(renderer.get_color_at(params))
        if renderer.bernoulli(0.8):
            canvas.paint_mask(canvas.rasterize_paths(paths), renderer.sample_material(params, color))
        else:
            canvas.paint_mask(canvas.rasterize_paths(paths, renderer.log_uniform(0.8, 4)), make_solid_material(color))


def sample_bezier_curve(renderer: SceneRenderer, params: np.ndarray) -> np.ndarray:
    """Sample a cubic Bézier curve (1, P, 2) near the ellipse `params`."""
    t = np.linspace(0, 1, 40)[:, None]
    controls = params[:2] + renderer.rng.normal(0, params[2], (4, 2))
    return (
        (1 - t) ** 3 * controls[0]
        + 3 * t * (1 - t) ** 2 * controls[1]
        + 3 * t * t * (1 - t) * controls[2]
        + t**3 * controls[3]
    )[None]


def paint_curve(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a cable near the ellipse `params`."""
    mask = renderer.canvas.rasterize_paths(
        sample_bezier_curve(renderer, scale_ellipse(params, 2)), renderer.log_uniform(0.8, 9)
    )
    renderer.canvas.paint_mask(mask, renderer.sample_matte(params, renderer.sample_color()))


def paint_bars(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint up to three rods that meet near the center of `params`, like a frame or a handle."""
    hub = params[:2] + renderer.rng.normal(0, params[3] * 0.4, 2)
    ends = hub + polar_to_cartesian(
        params[2] * renderer.uniform(1.2, 3), renderer.rng.uniform(0, 7, renderer.randint(1, 3))
    )
    rods = np.stack([np.broadcast_to(hub, ends.shape), ends], 1)
    mask = renderer.canvas.rasterize_paths(rods, max(params[3] * renderer.log_uniform(0.03, 0.35), 0.8))
    renderer.canvas.paint_mask(mask, renderer.sample_matte(params, renderer.sample_color()))


def paint_stripes(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint parallel lines or a lattice over the bounding rectangle of `params`."""
    offsets = np.linspace(-1, 1, renderer.randint(3, 12))
    lines = np.stack([np.stack([offsets, np.full_like(offsets, end)], -1) for end in (-1, 1)], 1)
    if renderer.bernoulli(0.4):
        lines = np.concatenate([lines, lines[..., ::-1]])
    width = max(params[2] / len(offsets) * renderer.uniform(0.1, 0.8), 0.7)
    renderer.canvas.paint_mask(
        renderer.canvas.rasterize_paths(unit_to_image(params, lines), width),
        make_solid_material(renderer.sample_color()),
    )


def paint_text(renderer: SceneRenderer, params: np.ndarray, length: int = 0, word: str = "") -> None:
    """Paint `word`, or `length` random letters, inside the ellipse `params`."""
    length = length or renderer.choice([1, 1, 2, 3, 5, 8])
    word = word or "".join(
        renderer.choice(WORD_LETTERS if length > 2 else NON_ELLIPTICAL_LETTERS) for _ in range(length)
    )
    font, weight = renderer.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_TRIPLEX]), renderer.randint(1, 4)
    (width, height), _ = cv2.getTextSize(word, font, 1.2, weight)
    bitmap = np.zeros((height + 16, width + 8), np.uint8)
    cv2.putText(bitmap, word, (4, height + 4), font, 1.2, 255, weight, cv2.LINE_AA)
    zoom = float(1.7 * params[3] / np.hypot(width * params[3] / params[2], height))
    box = renderer.canvas.make_box_mask(params[:2] - params[2], params[:2] + params[2])
    if box.alpha.size:
        center = np.array(bitmap.shape[::-1]) / 2
        transform = cv2.getRotationMatrix2D(tuple(center), -np.degrees(params[4]), zoom)
        transform[:, 2] += params[:2] - center - [box.left, box.top]
        filtered = cv2.GaussianBlur(bitmap, (0, 0), 0.4 / max(zoom, 0.1))
        alpha = cv2.warpAffine(filtered, transform, box.alpha.shape[::-1]) * np.float32(1 / 255)
        renderer.canvas.paint_mask(
            Mask(box.left, box.top, alpha), make_solid_material(renderer.sample_color(renderer.get_color_at(params)))
        )


def paint_caption(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a line of random text at the center of `params`."""
    length = renderer.randint(3, 12)
    paint_text(
        renderer, np.array([*params[:2], *[min(length * renderer.log_uniform(3, 13), 130)] * 2, params[4]]), length
    )


def paint_specks(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint many small, irregular blobs around `params`: glints, grit or gaps between leaves."""
    mask = renderer.canvas.rasterize_ellipse(scale_ellipse(params, 1.5), params[3])
    if min(mask.alpha.shape) > 8:
        noise = renderer.rng.standard_normal(mask.alpha.shape, np.float32)
        field = cv2.GaussianBlur(noise, (0, 0), renderer.uniform(1, 2.6))
        alpha = ((field / field.std() - renderer.uniform(0.7, 1.7)) * renderer.uniform(1, 5)).clip(0, 1)
        renderer.canvas.paint_mask(
            mask._replace(alpha=mask.alpha * alpha),
            make_solid_material(renderer.choice([np.full(3, 255.0), renderer.sample_color()])),
        )


def paint_distractor(renderer: SceneRenderer, params: np.ndarray) -> None:
    """Paint a distractor of random type near the ellipse `params`."""
    renderer.weighted_choice(
        {
            paint_shape: 6,
            paint_curve: 1.5,
            paint_bars: 1,
            paint_stripes: 0.7,
            paint_text: 0.8,
            paint_caption: 1.8,
            paint_specks: 0.8,
        }
    )(renderer, params)
