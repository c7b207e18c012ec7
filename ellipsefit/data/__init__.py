"""Images, labels and synthetic scenes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ellipsefit.data.torch_dataset import EllipseDataset, collate

__all__ = ["EllipseDataset", "collate"]


def __getattr__(name: str) -> Any:
    """Import the names in `__all__` lazily, because they depend on torch."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.torch_dataset"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
