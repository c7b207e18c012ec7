"""The networks, and their parts for use with a custom backbone."""

from ellipsefit.nn.assignment import assign_cells
from ellipsefit.nn.backbone import Backbone
from ellipsefit.nn.cells import cell_anchors, decode_cells, encode_cells
from ellipsefit.nn.conic import ConicHead, ConicToGaussian
from ellipsefit.nn.network import EllipseNet
from ellipsefit.nn.refiner import RimRefiner
from ellipsefit.nn.votes import VoteHead

__all__ = [
    "Backbone",
    "ConicHead",
    "ConicToGaussian",
    "EllipseNet",
    "RimRefiner",
    "VoteHead",
    "assign_cells",
    "cell_anchors",
    "decode_cells",
    "encode_cells",
]
