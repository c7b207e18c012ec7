"""Video decoding and encoding, with PyAV."""

import heapq
import struct
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.light import H273_CURVES
from ellipsefit.io.files import write_atomically
from ellipsefit.io.frame import Frame, check_pixel_count, resample_to_square_pixels

DEFAULT_FRAME_RATE = 25  # Hz.
DURATION_TOLERANCE = 3  # Frames by which a complete video may be shorter than its header states.
BOTTOM_FIELD_FIRST_ORDERS = (3, 5)  # AV_FIELD_BB and AV_FIELD_BT.
ASF_FILE_PROPERTIES = uuid.UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
ASF_FILE_SIZE = struct.Struct("<24xQ")  # After the object's GUID: its size, a file ID, and the file size in bytes.
ASF_HEADER_BYTES = 1 << 16
OUTPUT_TIME_BASE = Fraction(1, 60_000)  # Seconds. MPEG-4 Part 2 limits the denominator to 16 bits.
OUTPUT_QUANTIZER = "3"  # Low enough to preserve the thin lines of an overlay.


@contextmanager
def _open_video(path: Path) -> Generator[tuple[Any, Any]]:
    """Yield the container and its main video stream. A playlist in the file cannot access the network."""
    import av

    with av.open(str(path.resolve(strict=True)), options={"protocol_whitelist": "file"}) as container:
        if not (stream := container.streams.best("video")):
            raise EllipseFitError("the file has no video stream")
        yield container, stream


def _interpolate_field(pixels: np.ndarray, first_row: int) -> np.ndarray:
    """Deinterlace: keep every second row from `first_row`, since the others were exposed at a different time."""
    row_to_field = np.array([[1, 0, 0], [0, 0.5, -first_row / 2]])
    field, flags = np.ascontiguousarray(pixels[first_row::2]), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(field, row_to_field, pixels.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _apply_display_matrix(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Apply the quarter turns and reflections of a frame's display matrix (ISO/IEC 14496-12)."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(side_data))  # x' = a x + c y and y' = b x + d y.
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _convert_frame(frame: Any, stream: Any, max_pixels: int) -> np.ndarray:
    """Convert a decoded frame to an upright, progressive array of full bit depth with square pixels."""
    is_high_depth = frame.format.components[0].bits > 8
    if frame.format.name.startswith("gray"):
        pixels = frame.to_ndarray(format="gray16le" if is_high_depth else "gray")
    else:
        pixels = frame.to_ndarray(format="rgb48le" if is_high_depth else "rgb24")
    if frame.interlaced_frame:
        pixels = _interpolate_field(pixels, int(stream.cctx.field_order in BOTTOM_FIELD_FIRST_ORDERS))
    pixels = resample_to_square_pixels(pixels, float(stream.sample_aspect_ratio or 1), max_pixels)
    return _apply_display_matrix(pixels, frame)


def _is_truncated(path: Path, container: Any, stream: Any, end_time: float) -> bool:
    """Whether the file is shorter than its header states. `end_time` is that of its last packet, in seconds."""
    format_name, frame_rate = container.format.name, float(stream.average_rate or DEFAULT_FRAME_RATE)
    if "mp4" in format_name:  # Its frame count includes the frames that an edit list removes.
        return max((entry.pos + entry.size for entry in stream.index_entries), default=0) > container.size
    if format_name == "asf":
        with path.open("rb") as file:
            properties = file.read(ASF_HEADER_BYTES).partition(ASF_FILE_PROPERTIES)[2]
        return bool(properties) and ASF_FILE_SIZE.unpack_from(properties)[0] > container.size
    if format_name == "avi":  # Its frame count includes dropped frames.
        return end_time * frame_rate < stream.frames - DURATION_TOLERANCE
    return "matroska" in format_name and end_time < (container.duration or 0) / 1e6 - DURATION_TOLERANCE / frame_rate


def _decode_timed_frames(path: Path, container: Any, stream: Any) -> Iterator[tuple[Any, float | None]]:
    """Yield each decoded frame with its presentation time in seconds, and raise an error if frames are missing."""
    frame_count, end_time = 0, 0.0
    # AVI stores no presentation times: the nth frame is displayed at the time of the nth packet.
    is_avi, packet_times = container.format.name == "avi", []
    for packet in container.demux():
        if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end_time = max(end_time, float((timestamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream_index != stream.index:
            continue
        if packet.is_corrupt:
            raise EllipseFitError(f"the video is truncated or corrupt after {frame_count} frames")
        if is_avi and packet.size and packet.dts is not None:
            heapq.heappush(packet_times, float(packet.dts * packet.time_base))
        for frame in packet.decode():
            yield frame, heapq.heappop(packet_times) if packet_times else frame.time
            frame_count += 1
    if not frame_count:
        raise EllipseFitError("the file has no video frame that can be decoded")
    if _is_truncated(path, container, stream, end_time):
        raise EllipseFitError(f"the video is truncated after {frame_count} frames")


def count_video_frames(path: Path) -> int:
    """Count the packets of the video stream that are displayed, without decoding them."""
    with _open_video(path) as (container, stream):
        return sum(packet.size > 0 and not packet.is_discard for packet in container.demux(stream))


def decode_video_frames(path: Path, max_pixels: int, keep_palette_indices: bool) -> Iterator[Frame]:
    """Decode each frame, with its time since the first."""
    with _open_video(path) as (container, stream):
        check_pixel_count(stream.cctx.width, stream.cctx.height, max_pixels)
        start_time = None
        for frame, time in _decode_timed_frames(path, container, stream):
            start_time = time if start_time is None else start_time
            yield Frame(
                _convert_frame(frame, stream, max_pixels),
                H273_CURVES.get(frame.color_trc) or H273_CURVES.get(stream.cctx.color_trc),
                time=None if time is None or start_time is None else round(time - start_time, 9),
            )


@contextmanager
def open_video_writer(path: Path, comment: str) -> Generator[Callable[[np.ndarray, float | None], None]]:
    """Yield a function that appends (H, W, 3) uint8 pixels at a time in seconds. The MP4 is written atomically."""
    import av

    with write_atomically(path) as temporary_path, av.open(str(temporary_path), "w", "mp4") as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("mpeg4", options={"qmin": OUTPUT_QUANTIZER, "qmax": OUTPUT_QUANTIZER})
        stream.cctx.time_base = stream.time_base = OUTPUT_TIME_BASE
        last_timestamp = -1

        def append_frame(pixels: np.ndarray, time: float | None) -> None:
            nonlocal last_timestamp
            # Chroma subsampling needs an even width and height.
            pixels = cv2.copyMakeBorder(pixels, 0, len(pixels) % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE)
            if last_timestamp < 0:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.asarray(pixels, np.uint8), "rgb24")
            frame.time_base = OUTPUT_TIME_BASE
            if time is None:
                time = float(last_timestamp * OUTPUT_TIME_BASE) + 1 / DEFAULT_FRAME_RATE
            frame.pts = last_timestamp = max(round(time / OUTPUT_TIME_BASE), last_timestamp + 1)
            container.mux(stream.encode(frame))

        yield append_frame
        container.mux(stream.encode())
