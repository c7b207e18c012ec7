"""The `Ellipses` class."""

# ruff: noqa: RUF009  (`define_column` returns a dataclass field.)
from __future__ import annotations  # Signatures can then be inspected without importing matplotlib or scikit-image.

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ellipsefit import geometry
from ellipsefit.ellipses.columns import (
    PARAM_NAMES,
    STD_NAMES,
    Column,
    convert_to_array,
    convert_to_batch,
    define_column,
)
from ellipsefit.ellipses.raster import render_label_image
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry import uncertainty
from ellipsefit.geometry.measures import compute_mean_radius, crosses_border
from ellipsefit.geometry.overlap import find_overlapping_pairs, find_parents
from ellipsefit.printing import format_html_table, format_text_table

if TYPE_CHECKING:
    from matplotlib.patches import Ellipse
    from skimage.measure import EllipseModel

MAX_PRINTED_ROWS = 20
SWAPPED_AXES = [0, 1, 3, 2, 4]  # The parameter permutation that exchanges `a` and `b`.
RotatedRect = tuple[tuple[float, float], tuple[float, float], float]


@dataclass(frozen=True, eq=False, repr=False)
class Ellipses:
    """N ellipses. Indexing with an integer, a slice, a mask or a list returns another `Ellipses`.

    Create one with `from_params` or another ``from_`` method. The constructor takes only canonical parameters.

    Examples
    --------
    >>> ellipses = ef.Ellipses.from_params([[120, 80, 50, 18, 0.5], [40, 40, 9, 9, 0]], scores=[0.9, 0.4])
    >>> ellipses[ellipses.scores > 0.5].diameter
    array([60.])
    >>> ellipses.with_columns(well=["A1", "B2"])[1]["well"].tolist()
    ['B2']
    """

    params: np.ndarray
    """(N, 5): ``cx, cy, a, b`` in pixels with ``a >= b``, and ``theta`` in radians in [0, pi). NaN if not `valid`."""
    scores: np.ndarray = define_column("score", float, 1.0)
    """(N,) confidence from 0 to 1."""
    classes: np.ndarray = define_column("class", object, "")
    """(N,) class names; empty strings if there are no classes."""
    covariance: np.ndarray = define_column("", float, np.nan, (5, 5))
    """(N, 5, 5) error covariance of `params`; NaN if unknown."""
    coverage: np.ndarray = define_column("coverage", float, np.nan)
    """(N,) visible fraction of the rim; NaN if unknown."""
    residual: np.ndarray = define_column("residual", float, np.nan, is_length=True)
    """(N,) RMS distance from the rim points to the ellipse, in pixels; NaN if unknown."""
    roundness: np.ndarray = define_column("roundness", float, np.nan, is_length=True)
    """(N,) peak-to-valley deviation of the outline from the ellipse, in pixels; NaN if unknown."""
    polarity: np.ndarray = define_column("polarity", object, "")
    """(N,) ``"dark"`` or ``"bright"``: the intensity inside the rim relative to outside. Empty if unknown."""
    at_border: np.ndarray = define_column("at_border", bool, False)
    """(N,) whether the ellipse crosses the image border."""
    ids: np.ndarray = define_column("id", int, 0)
    """(N,) the mask label to which the ellipse was fitted; otherwise 0."""
    image_size: np.ndarray = define_column("", float, np.nan, (2,))
    """(N, 2) width and height of the source image, in pixels; NaN if unknown, and after `transform`."""
    inliers: tuple[np.ndarray, ...] | None = None
    """After a robust fit, one inlier mask per ellipse over its input points."""
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Custom columns by name, each with N rows. See `with_columns`."""
    pixel_size: np.ndarray = define_column("pixel_size", float, np.nan)
    """(N,) side of a pixel of the source image, in `unit`; NaN if unknown, and after `transform`."""
    unit: np.ndarray = define_column("unit", object, "")
    """(N,) the unit of `pixel_size`, such as ``"µm"``; empty if unknown. All other lengths stay in pixels."""

    def __post_init__(self) -> None:
        params = convert_to_batch(self.params, "params", (5,))
        _, _, a, b, theta = params.T
        is_canonical = (a >= b) & (b > 0) & (theta >= 0) & (theta < np.pi) & np.isfinite(params.sum(1))
        if not is_canonical.all() and (is_malformed := ~is_canonical & ~np.isnan(params).all(1)).any():
            index = is_malformed.argmax()
            raise EllipseFitError(
                f"params row {index} is {params[index]}, but must have a >= b > 0 and theta in [0, pi); "
                "Ellipses.from_params converts any ellipse to that form"
            )
        row_count, custom_columns = len(params), {name: np.asarray(values) for name, values in self.data.items()}
        for name, values in custom_columns.items():
            if not isinstance(name, str) or name.strip().lower() in RESERVED_NAMES:
                raise EllipseFitError(f"a custom column's name must be a string that is not reserved, not {name!r}")
            if values.shape[:1] != (row_count,):
                raise EllipseFitError(f"column {name} must have {row_count} rows, not shape {values.shape}")
        if self.inliers is not None and len(self.inliers) != row_count:
            raise EllipseFitError(f"inliers must hold {row_count} masks, not {len(self.inliers)}")
        arrays = {
            name: column.broadcast_values(getattr(self, name), name, row_count) for name, column in COLUMNS.items()
        }
        # The parameters of a differentiable fit stay a tensor.
        vars(self).update(
            arrays, data=custom_columns, params=self.params if hasattr(self.params, "grad_fn") else params
        )

    @classmethod
    def from_params(
        cls, params: ArrayLike, scores: ArrayLike | None = None, *, std: ArrayLike | None = None, **columns: Any
    ) -> Ellipses:
        """Create ellipses from (N, 5) or (5,) ``cx, cy, a, b, theta``, with the axes in either order and any angle.

        `columns` are the other attributes, such as ``classes``. `std` (N, 5) sets a diagonal ``covariance``.
        """
        array = convert_to_batch(params, "params", (5,))
        is_malformed = ~(np.isfinite(array).all(1) & (array[:, 2:4] > 0).all(1))
        if is_malformed.any():
            index = is_malformed.argmax()
            raise EllipseFitError(f"params row {index} must be finite with positive axes, not {array[index]}")
        if unknown_names := columns.keys() - {*COLUMNS, "inliers", "data"}:
            raise EllipseFitError(f"Ellipses has no column {min(unknown_names)!r}; it has {', '.join(COLUMNS)}")
        columns["scores"] = scores
        if std is not None:
            variances = Column("", float, 0, (5,)).broadcast_values(std, "std", len(array)) ** 2
            columns["covariance"] = uncertainty.make_diagonal_covariance(variances)
        ellipses = cls(geometry.canonical_params(array), **columns)
        if (is_swapped := array[:, 2] < array[:, 3]).any():
            permuted = ellipses.covariance[:, SWAPPED_AXES][:, :, SWAPPED_AXES]
            return replace(ellipses, covariance=np.where(is_swapped[:, None, None], permuted, ellipses.covariance))
        return ellipses

    @classmethod
    def of(cls, ellipses: Any, name: str = "ellipses") -> Ellipses:
        """Convert an `Ellipses` or (N, 5) parameters to an `Ellipses` of NumPy arrays. Errors quote `name`."""
        if isinstance(ellipses, Ellipses):
            return ellipses if isinstance(ellipses.params, np.ndarray) else replace(ellipses, params=ellipses.values)
        try:
            return cls.from_params(ellipses)
        except EllipseFitError as error:
            raise EllipseFitError(f"`{name}=` must be an Ellipses or rows of cx, cy, a, b, theta: {error}") from None

    @classmethod
    def empty(cls) -> Ellipses:
        """Create a set with no rows."""
        return cls(np.zeros((0, 5)))

    @classmethod
    def concatenate(cls, sets: Sequence[Ellipses]) -> Ellipses:
        """Concatenate `sets`, without their inlier masks. A custom column is None for the sets that lack it."""
        sets = [cls.of(ellipses, "sets") for ellipses in sets] or [cls.empty()]
        arrays = {name: np.concatenate([getattr(part, name) for part in sets]) for name in ("params", *COLUMNS)}
        nonempty_sets = [part for part in sets if len(part)] or sets
        custom_columns = {
            name: np.concatenate([part.data.get(name, np.full(len(part), None)) for part in nonempty_sets])
            for name in dict.fromkeys(name for part in nonempty_sets for name in part.data)
        }
        return cls(**arrays, inliers=None, data=custom_columns)

    @classmethod
    def from_gaussians(cls, means: ArrayLike, covariances: ArrayLike) -> Ellipses:
        """Create ellipses from `means` (N, 2) and `covariances` (N, 2, 2), at Mahalanobis distance 1."""
        with np.errstate(all="ignore"):
            gaussians = convert_to_batch(means, "means", (2,)), convert_to_batch(covariances, "covariances", (2, 2))
            return cls.from_params(geometry.gaussian_to_params(*gaussians))

    @classmethod
    def from_conics(cls, conics: ArrayLike) -> Ellipses:
        """Create ellipses from (N, 3, 3) conic matrices of any scale or sign."""
        with np.errstate(all="ignore"):
            return cls.from_gaussians(*geometry.conic_to_gaussian(convert_to_batch(conics, "conics", (3, 3))))

    @classmethod
    def from_opencv(cls, boxes: Any) -> Ellipses:
        """Create ellipses from one OpenCV RotatedRect, as ``cv2.fitEllipse`` returns it, or from a list of them."""
        if hasattr(boxes, "angle") or (len(boxes) == 3 and np.isscalar(boxes[2])):
            boxes = [boxes]
        triples = [(box.center, box.size, box.angle) if hasattr(box, "angle") else box for box in boxes]
        return cls.from_params([(*center, w / 2, h / 2, np.radians(angle)) for center, (w, h), angle in triples])

    @classmethod
    def from_skimage(cls, models: EllipseModel | Sequence[EllipseModel]) -> Ellipses:
        """Create ellipses from one or more scikit-image ``EllipseModel`` objects, fitted to (x, y) points."""
        return cls.from_params([(*model.center, *model.axis_lengths, model.theta) for model in _to_sequence(models)])

    @classmethod
    def from_regionprops(cls, regions: Any) -> Ellipses:
        """Create ellipses from the result of scikit-image's ``regionprops`` or ``regionprops_table``."""
        if isinstance(regions, dict):
            keys = ("centroid-0", "centroid-1", "axis_major_length", "axis_minor_length", "orientation")
            table, ids = np.column_stack([regions[key] for key in keys]), regions.get("label")
        else:
            regions = _to_sequence(regions)
            rows = [(*r.centroid, r.axis_major_length, r.axis_minor_length, r.orientation) for r in regions]
            table, ids = np.reshape(rows, (-1, 5)), [region.label for region in regions]
        return cls.from_params(table[:, [1, 0, 2, 3, 4]] * [1, 1, 0.5, 0.5, -1] + [0, 0, 0, 0, np.pi / 2], ids=ids)

    @classmethod
    def from_matplotlib(cls, patches: Ellipse | Sequence[Ellipse]) -> Ellipses:
        """Create ellipses from one or more ``matplotlib.patches.Ellipse`` objects in data coordinates."""
        return cls.from_params(
            [(*p.center, p.width / 2, p.height / 2, np.radians(p.angle)) for p in _to_sequence(patches)]
        )

    def to_gaussians(self) -> tuple[np.ndarray, np.ndarray]:
        """Convert to means (N, 2) and covariances (N, 2, 2)."""
        return geometry.params_to_gaussian(self.values.copy())

    def to_conics(self) -> np.ndarray:
        """Convert to conic matrices (N, 3, 3) whose quadratic forms are negative inside the rim."""
        return geometry.params_to_conic(self.values)

    def to_opencv(self) -> list[RotatedRect]:
        """Convert to RotatedRect tuples for ``cv2.ellipse``, with the minor axis first as in ``cv2.fitEllipse``."""
        return [
            ((x, y), (2 * b, 2 * a), (theta * 180 / np.pi + 90) % 180) for x, y, a, b, theta in self.values.tolist()
        ]

    def to_skimage(self) -> list[EllipseModel]:
        """Convert to scikit-image ``EllipseModel`` objects, in (x, y) coordinates."""
        from skimage.measure import EllipseModel

        rows = self.values.tolist()
        return [EllipseModel(row[:2], row[2:4], row[4]) for row in rows]  # ty: ignore[too-many-positional-arguments]

    def to_regionprops(self) -> dict[str, np.ndarray]:
        """Convert to (N,) columns with the names and conventions of ``skimage.measure.regionprops_table``."""
        cx, cy, a, b, theta = self.values.T.copy()
        axes = {"axis_major_length": 2 * a, "axis_minor_length": 2 * b}
        return {"label": self.ids, "centroid-0": cy, "centroid-1": cx, **axes, "orientation": np.pi / 2 - theta}

    def to_matplotlib(self, **style: Any) -> list[Ellipse]:
        """Convert to unfilled ``matplotlib.patches.Ellipse`` objects in the coordinates of ``imshow``."""
        from matplotlib.patches import Ellipse

        style = {"fill": False} | style
        return [Ellipse((x, y), 2 * a, 2 * b, angle=np.degrees(theta), **style) for x, y, a, b, theta in self.values]

    def to_label_image(self, shape: Sequence[int] | None = None) -> np.ndarray:
        """Rasterize to an int32 label image for ``regionprops`` and napari: row i is label i + 1, the background 0.

        A pixel has the label of the smallest ellipse that contains its center.

        Parameters
        ----------
        shape : (height, width) or an image's ``shape``; by default from `image_size`. Required if there are no rows.

        Examples
        --------
        >>> labels = ef.Ellipses.from_params([[40, 30, 20, 10, 0], [40, 30, 4, 4, 0]]).to_label_image((60, 80))
        >>> labels[30, [10, 25, 40]].tolist()
        [0, 1, 2]
        """
        if shape is None:
            sizes = np.unique(get_known_image_sizes(self), axis=0)
            if len(sizes) != 1:
                raise EllipseFitError(
                    f"`shape=` (height, width) is required, as the {len(self)} ellipses have {len(sizes)} image sizes"
                )
            shape = sizes[0, ::-1].round().astype(int).tolist()
        if np.shape(shape) not in ((2,), (3,)) or np.asarray(shape).dtype.kind not in "iu" or min(shape) < 1:
            raise EllipseFitError(f"`shape=` must be two positive integers (height, width), not {shape!r:.40}")
        return render_label_image(self.values, tuple(shape))

    @property
    def values(self) -> np.ndarray:
        """`params` as a NumPy array, even after a differentiable fit."""
        return self.params if isinstance(self.params, np.ndarray) else convert_to_array(self.params, "params")

    @property
    def cx(self) -> np.ndarray:
        """(N,) x coordinate of the center, in pixels."""
        return self.params[:, 0]

    @property
    def cy(self) -> np.ndarray:
        """(N,) y coordinate of the center, in pixels."""
        return self.params[:, 1]

    @property
    def a(self) -> np.ndarray:
        """(N,) major semi-axis, in pixels."""
        return self.params[:, 2]

    @property
    def b(self) -> np.ndarray:
        """(N,) minor semi-axis, in pixels."""
        return self.params[:, 3]

    @property
    def theta(self) -> np.ndarray:
        """(N,) angle of the major axis, in radians from +x towards +y."""
        return self.params[:, 4]

    @property
    def std(self) -> np.ndarray:
        """(N, 5) standard errors of `params`; NaN if unknown, and pi for an undetermined ``theta``."""
        return np.sqrt(abs(self.covariance.diagonal(0, 1, 2)))

    @property
    def valid(self) -> np.ndarray:
        """(N,) False for a row of NaN, as from ``fit(..., on_error="mask")``, `transform` or a missing track."""
        return np.isfinite(self.values[:, 0])

    @property
    def diameter(self) -> np.ndarray:
        """(N,) area-equivalent diameter, ``2 sqrt(a b)``, in pixels."""
        return 2 * compute_mean_radius(self.params)

    @property
    def diameter_std(self) -> np.ndarray:
        """(N,) standard error of `diameter`, in pixels; NaN if unknown."""
        gradient = compute_mean_radius(self.values)[:, None] / self.values[:, 2:4]
        return np.sqrt(abs(np.einsum("ni,nij,nj->n", gradient, self.covariance[:, 2:4, 2:4], gradient)))

    @property
    def track_ids(self) -> np.ndarray:
        """(N,) the ``track`` column that `ellipsefit.track` assigns, from 1; otherwise 0."""
        return self.data.get("track", np.zeros(len(self), int))

    @property
    def area(self) -> np.ndarray:
        """(N,) area, in square pixels."""
        return geometry.area(self.params)

    @property
    def perimeter(self) -> np.ndarray:
        """(N,) perimeter, in pixels."""
        return geometry.perimeter(self.params)

    @property
    def eccentricity(self) -> np.ndarray:
        """(N,) eccentricity, from 0 for a circle towards 1."""
        return geometry.eccentricity(self.params)

    @cached_property
    def parent(self) -> np.ndarray:
        """(N,) index, in this set, of the smallest ellipse that contains each one; -1 if there is none."""
        valid_indices, parent = np.flatnonzero(self.valid), np.full(len(self), -1)
        parent[valid_indices] = np.append(valid_indices, -1)[find_parents(self.values[valid_indices])]
        return parent

    @cached_property
    def depth(self) -> np.ndarray:
        """(N,) number of ancestors in the `parent` tree: 0 for an outermost ellipse."""
        depth, ancestor = np.zeros(len(self), int), self.parent
        while (has_ancestor := ancestor >= 0).any():
            depth += has_ancestor
            ancestor = np.where(has_ancestor, self.parent[ancestor], -1)
        return depth

    @property
    def child_count(self) -> np.ndarray:
        """(N,) number of ellipses in this set whose `parent` is this one."""
        return np.bincount(self.parent[self.parent >= 0], minlength=len(self))

    def with_columns(self, **columns: ArrayLike) -> Ellipses:
        """Return a copy with more custom columns, each given as one value for all rows or one value per row.

        Custom columns are indexed with the ellipses. Those with a scalar per row also appear in `columns` and in
        result files. Read one as ``ellipses["name"]``.
        """
        arrays = {
            name: np.asarray(values) if np.ndim(values) else np.full(len(self), values)
            for name, values in columns.items()
        }
        return replace(self, data={**self.data, **arrays})

    def with_image_size(self, width: int, height: int) -> Ellipses:
        """Return a copy with `image_size` set to `width` and `height` in pixels, and `at_border` computed from it."""
        size = np.array([width, height], float)
        return replace(self, image_size=size, at_border=crosses_border(self.values, size))

    def with_pixel_size(self, pixel_size: float, unit: str) -> Ellipses:
        """Return a copy whose pixels are `pixel_size` wide in `unit`. `size_distribution` then reports in `unit`."""
        if not 0 < pixel_size < np.inf or not unit:
            raise EllipseFitError(f"`pixel_size=` must be positive and have a `unit=`, not {pixel_size} and {unit!r}")
        return replace(self, pixel_size=pixel_size, unit=np.full(len(self), unit, object))

    def columns(self, with_parent: bool = True) -> dict[str, np.ndarray]:
        """Return every (N,) column under its name in result files, as ``pandas.DataFrame`` takes them.

        `with_parent` includes ``parent``, ``depth`` and ``child_count``, which take time to compute in a large set.
        """
        table = dict(zip(PARAM_NAMES, self.values.T, strict=True))
        for name, column in COLUMNS.items():
            if column.header:
                table[column.header] = getattr(self, name)
            elif name == "covariance":
                table |= zip(STD_NAMES, self.std.T, strict=True)
        table["diameter"] = 2 * compute_mean_radius(self.values)
        if with_parent:
            table |= {"parent": self.parent, "depth": self.depth, "child_count": self.child_count}
        return table | {name: values for name, values in self.data.items() if values.ndim == 1}

    def outline(self, count: int = 64) -> np.ndarray:
        """Sample each rim as a polygon of `count` (x, y) vertices: (N, count, 2), in pixels."""
        return geometry.outline(self.params, count)

    def iou(self, other: Ellipses) -> np.ndarray:
        """Compute the intersection over union (N, M) with the M ellipses of `other`; 0 for rows not `valid`."""
        other = Ellipses.of(other, "other")
        rows, columns = np.flatnonzero(self.valid), np.flatnonzero(other.valid)
        i, j, values = find_overlapping_pairs(self.values[rows], other.params[columns], 0.0)
        overlaps = np.zeros((len(self), len(other)))
        overlaps[rows[i], columns[j]] = values
        return overlaps

    def suppress(self, max_iou: float = 0.5) -> Ellipses:
        """Apply non-maximum suppression at `max_iou` within each class. The result is sorted by descending score."""
        valid = self[self.valid]
        return valid[np.asarray(geometry.suppress(valid.values, valid.scores, max_iou, valid.classes))]

    def transform(self, matrix: ArrayLike) -> Ellipses:
        """Map the ellipses and their covariances through `matrix`, a 2x3 affine map or a 3x3 homography.

        An ellipse that meets a homography's vanishing line has no elliptical image, and is no longer `valid`. Other
        lengths, such as `residual`, scale as the diameter does. `image_size` and `pixel_size` become unknown.
        """
        array = convert_to_array(matrix, "matrix")
        homography = np.vstack([array, [0, 0, 1]]) if array.shape == (2, 3) else array
        if homography.shape != (3, 3) or not np.isfinite(homography).all() or not np.linalg.det(homography):
            raise EllipseFitError(
                f"matrix must be an invertible 2x3 affine map or 3x3 homography, not {array.tolist()}"
            )
        source_params, covariance = self.values, np.full_like(self.covariance, np.nan)
        with np.errstate(all="ignore"):
            params = uncertainty.project_params(source_params, homography)
            has_covariance = np.isfinite(params[:, 0] + self.covariance.sum((1, 2)))
            covariance[has_covariance] = uncertainty.project_covariance(
                source_params[has_covariance], self.covariance[has_covariance], params[has_covariance], homography
            )
        length_scale = compute_mean_radius(params) / compute_mean_radius(source_params)
        return replace(self.moved(params, covariance, length_scale), pixel_size=None, unit=None)

    def resize(self, scale: float) -> Ellipses:
        """Map the ellipses, their covariances, `image_size` and `pixel_size` to the image resized by `scale`."""
        covariance = uncertainty.scale_covariance(self.covariance, [scale, scale, scale, scale, 1])
        resized = self.moved(geometry.resize_params(self.params, scale), covariance, scale, self.image_size * scale)
        return replace(resized, pixel_size=self.pixel_size / scale)

    def moved(self, params: np.ndarray, covariance: np.ndarray, growth: Any, image_size: Any = None) -> Ellipses:
        """Return the same rows with new `params`, `covariance` and `image_size`, and other lengths times `growth`."""
        lengths = {name: getattr(self, name) * growth for name, column in COLUMNS.items() if column.is_length}
        return replace(self, params=params, covariance=covariance, image_size=image_size, **lengths)

    def __len__(self) -> int:
        return len(self.params)

    def __iter__(self) -> Iterator[Ellipses]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: str) -> np.ndarray: ...

    @overload
    def __getitem__(self, index: int | np.integer | slice | list | np.ndarray) -> Ellipses: ...

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self.data[index] if index in self.data else self.columns()[index]
        indices: Any = [index] if isinstance(index, int | np.integer) else index
        arrays = {name: getattr(self, name)[indices] for name in ("params", *COLUMNS)}
        inliers = self.inliers and tuple(self.inliers[row] for row in np.arange(len(self))[indices])
        return Ellipses(**arrays, inliers=inliers, data={name: values[indices] for name, values in self.data.items()})

    def __repr__(self) -> str:
        return format_text_table(*_format_table(self))

    def _repr_html_(self) -> str:
        return format_html_table(*_format_table(self))


COLUMNS: dict[str, Column] = {item.name: item.metadata["column"] for item in fields(Ellipses) if item.metadata}
# Names that a custom column cannot have. "depth" is common in users' tables, so a custom column may override it.
RESERVED_NAMES = {
    *PARAM_NAMES,
    *STD_NAMES,
    *(column.header for column in COLUMNS.values()),
    *("image", "frame", "image_width", "image_height", "covariance", "diameter", "parent", "child_count", "angle_deg"),
}


def drop_invalid_rows(ellipses: Ellipses) -> Ellipses:
    """Select the `valid` rows of `ellipses`, without a copy if all are valid."""
    return ellipses if ellipses.valid.all() else ellipses[ellipses.valid]


def get_known_image_sizes(ellipses: Ellipses) -> np.ndarray:
    """Return the rows (K, 2) of ``ellipses.image_size`` that are not NaN."""
    return ellipses.image_size[np.isfinite(ellipses.image_size).all(1)]


def _to_sequence(items: Any) -> Sequence[Any]:
    return items if isinstance(items, list | tuple) else [items]


def _format_table(ellipses: Ellipses) -> tuple[str, dict[str, list[str]]]:
    """Format the caption, and the cells of the first `MAX_PRINTED_ROWS` rows by column name."""
    head = ellipses[:MAX_PRINTED_ROWS]
    cells = {"": [str(index) for index in range(len(head))]}
    for name, values, errors in zip(PARAM_NAMES, head.values.T, head.std.T, strict=True):
        cells[name] = [
            f"{value:.3f}" + ("" if np.isnan(error) else f" ± {error:.3f}")
            for value, error in zip(values, errors, strict=True)
        ]
    cells["score"] = [f"{score:.2f}" for score in head.scores]
    if np.isfinite(head.coverage).any():
        cells["coverage"] = [f"{coverage:.2f}" for coverage in head.coverage]
    class_column = {"class": head.classes} if any(head.classes) else {}
    cells |= {name: list(map(str, values)) for name, values in {**class_column, **head.data}.items()}
    caption = f"{len(ellipses)} ellipse{'s' * (len(ellipses) != 1)}"
    caption += f", the first {MAX_PRINTED_ROWS} shown" if len(ellipses) > MAX_PRINTED_ROWS else ""
    return caption + (", each value ± one standard error" if np.isfinite(head.std).any() else ""), cells
