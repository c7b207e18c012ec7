"""A pydicom decoder plugin for the JPEG variants that Pillow lacks. pydicom specifies the module's three names."""

from functools import cache
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit),
    ("imagecodecs",),
)


def is_available(transfer_syntax: str) -> bool:
    """Whether this plugin decodes `transfer_syntax`."""
    return transfer_syntax in DECODER_DEPENDENCIES


def decode_jpeg_frame(data: bytes, runner: Any) -> bytes:
    """Decode one frame to interleaved samples. pydicom applies the sign and converts the color space."""
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        color_space = "RGB" if runner.samples_per_pixel == 3 else None  # Equal spaces disable the conversion.
        pixels = imagecodecs.jpeg8_decode(data, colorspace=color_space, outcolorspace=color_space)
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


@cache
def register_plugin() -> None:
    """Add this plugin to pydicom's decoders, once."""
    for transfer_syntax in DECODER_DEPENDENCIES:
        get_decoder(transfer_syntax).add_plugin("ellipsefit", (__name__, decode_jpeg_frame.__name__))
