"""In-memory migration of the model directories that earlier releases wrote. No directory is rewritten."""

import re
from typing import Any

from ellipsefit.config import BranchName
from ellipsefit.errors import EllipseFitError

FORMAT_VERSION = 3

# The values that were constants in version 1, where they differ from the current defaults.
VERSION_1_SETTINGS = {
    "network": {"blocks": [1, 1, 2], "fine": 0},
    "normalisation": {"quantile": 1.0, "max_spread": 1e9, "tail": 0.1},  # Linear from the minimum to the maximum.
}
VERSION_2_FIELDS = {
    "least_vote": "min_vote_ratio",
    "settle": "third_pass",
    "rim_weight": "refiner_weight",
    "close_rims": "concentric_edges",
    "like_edges": "edge_consistency",
    "normalisation": "normalization",
    "tile": "tile_size",
    "largest": "max_semi_major",
    "smallest": "min_semi_major",
    "smallest_level": "min_level_size",
    "faintest": "min_vote_score",
    "centre_tolerance": "center_tolerance",
    "rim_slack": "rim_padding",
    "stray_size": "single_vote_size",
    "stray_share": "single_vote_ratio",
    "echo_tolerance": "duplicate_tolerance",
    "echo_share": "duplicate_score_ratio",
    "share": "radius_fraction",
    "cascade_share": "cascade_ratio",
    "same_candidate": "merge_tolerance",
    "settled": "convergence_tolerance",
    "shared_error": "correlated_error",
}
VERSION_2_REMOVED_FIELDS = {"rays", "steps", "drop_details"}
# Prefix substitutions on the names of one branch's weights. The first match applies.
LEGACY_WEIGHT_PREFIXES = (
    (r"proposer\.backbone\.encoder\.stages\.0\.0\.", "backbone.encoder.stem."),
    (r"proposer\.backbone\.encoder\.stages\.0\.1\.", "backbone.encoder.stages.0.0."),
    (r"proposer\.backbone\.encoder\.stages\.0\.2\.", "backbone.encoder.stages.0.1."),
    (r"proposer\.backbone\.", "backbone."),
    (r"proposer\.", "head."),
    (r"refiner\.judge_ray\.", "refiner.score_features."),
    (r"refiner\.judge\.", "refiner.score_head."),
)


def rename_fields(values: dict[str, Any]) -> dict[str, Any]:
    """Give the fields of version 2 their current names, recursively."""
    return {
        VERSION_2_FIELDS.get(name, name): rename_fields(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if name not in VERSION_2_REMOVED_FIELDS
    }


def migrate_config(document: dict[str, Any]) -> dict[str, Any]:
    """Convert the contents of a ``config.json`` of any version to the fields of a `ModelConfig`."""
    values = dict(document)
    version = values.pop("format_version")
    if version == FORMAT_VERSION:
        return values
    if version not in (1, 2):
        raise EllipseFitError(
            f"format_version {version!r} needs a newer ellipsefit; this one reads up to {FORMAT_VERSION}"
        )
    main = rename_fields(VERSION_1_SETTINGS | values if version == 1 else values)
    if objects := main.pop("objects", None):
        return {"branches": {"rims": main, "objects": main | objects}}
    return {"branches": {"rims" if main.get("rim_votes", True) else "objects": main}}


def get_stored_file_name(name: str, version: int, default_branch: BranchName) -> str:
    """Return the name of a model's file in format `version`. Before 3, the default branch's graphs had no prefix."""
    return name if version == FORMAT_VERSION else name.removeprefix(f"{default_branch}-")


def extract_branch_weights[T](weights: dict[str, T], branch: BranchName) -> dict[str, T]:
    """Select the state dictionary of one branch's network from the weights of any version.

    Version 1 has one branch and no prefix. Version 2 has one ``backbone`` for all branches, and calls the default
    branch ``main``.
    """
    prefixes = {name.partition(".")[0] for name in weights}
    branch_prefix = branch if branch in prefixes else "main"
    other_prefixes = {"rims", "objects", "main"} - {branch_prefix}

    def rename_weight(name: str) -> str:
        name = name.removeprefix(f"{branch_prefix}.")
        renamed = (new + name[match.end() :] for old, new in LEGACY_WEIGHT_PREFIXES if (match := re.match(old, name)))
        return next(renamed, name)

    return {rename_weight(name): value for name, value in weights.items() if name.split(".")[0] not in other_prefixes}
