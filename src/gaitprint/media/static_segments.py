"""Detection of static video segments: from keyframes alone, which saves decoding, or else from decoded frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from statistics import median

import av
import cv2
import numpy as np

from gaitprint.media.frame_conversion import get_planes
from gaitprint.media.frames import Frame
from gaitprint.media.planar_image import halve_image

_SUPPORTED_CODECS = {"h264", "hevc"}
_SUPPORTED_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_MAX_KEYFRAME_INTERVAL_S = 2.05
"""Ensures that a person who is visible for two seconds appears in a keyframe."""
_MARGIN_S = 1.9
"""The static duration decoded before each change, for background estimation."""
_SAMPLE_INTERVAL_S = 0.49
"""The interval between the decoded frames that are compared. It is also the background model's keyframe interval."""
_MIN_STATIC_S = 2.0
"""Decoded frames are omitted only after this long without change, which exceeds a recorder's freeze."""
_MIN_CLIP_DURATION_S = 30
_MAX_GROUP_PACKETS = 600
_THUMBNAIL_SIDE_PX = 480
_CHANGE_THRESHOLD = 7  # gray levels
_MIN_CHANGE_HEIGHT_PX = 6
"""In thumbnail pixels. The smallest detectable person is 1.5 times this height."""
# A group may contain a brief event if its largest packet exceeds the recent median by this ratio and tolerance.
_MAX_PACKET_SIZE_RATIO = 1.5
_PACKET_SIZE_TOLERANCE_BYTES = 200
_PACKET_SIZE_WINDOW_GROUPS = 5


@dataclass
class GroupOfPictures:
    """A keyframe packet and the packets up to the next keyframe (a GOP).

    Attributes:
        thumbnail: the downscaled and blurred YUV keyframe; None if it was not decoded.
        is_static: whether the next keyframe has the same content.
        is_skipped: whether decoding may be skipped.
    """

    packets: list[av.Packet]
    thumbnail: np.ndarray | None = None
    end_s: float = np.inf
    is_static: bool = False
    is_skipped: bool = False

    @property
    def start_s(self) -> float:
        first_packet = self.packets[0]
        return float((first_packet.pts or 0) * (first_packet.time_base or 0))

    @property
    def max_inter_packet_bytes(self) -> int:
        return max((packet.size for packet in self.packets[1:]), default=0)

    @property
    def is_closed(self) -> bool:
        """Whether the group can be decoded independently of the previous group."""
        first_packet = self.packets[0]
        is_intact = all(packet.pts is not None and not packet.is_corrupt for packet in self.packets)
        min_pts = min(packet.pts or 0 for packet in self.packets)
        return first_packet.is_keyframe and is_intact and min_pts == first_packet.pts


def is_long_clip(duration_s: float | None) -> bool:
    """Return whether `duration_s` is unknown, or justifies a search for static segments."""
    return not duration_s or duration_s >= _MIN_CLIP_DURATION_S


def is_scannable(stream: av.VideoStream) -> bool:
    return stream.codec_context.name in _SUPPORTED_CODECS


def subsample_static_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield `frames`, but only one per `_SAMPLE_INTERVAL_S` while the scene is static, and all around a change."""
    reference: np.ndarray | None = None
    pending: list[Frame] = []
    last_sample_s = last_change_s = -np.inf
    for frame in frames:
        if frame.time_s - last_sample_s >= _SAMPLE_INTERVAL_S:
            thumbnail = _compute_thumbnail(frame.planar_image.planes)
            if frame.time_s - last_sample_s > _MIN_STATIC_S or not _is_unchanged(reference, thumbnail):
                reference, last_change_s = thumbnail, frame.time_s
                yield from pending
            pending, last_sample_s = [], frame.time_s
            yield frame
        elif last_sample_s - last_change_s < _MIN_STATIC_S:
            yield frame
        else:
            pending.append(frame)
    yield from pending


def mark_static_groups(packets: Iterable[av.Packet], stream: av.VideoStream, speed: float) -> Iterator[GroupOfPictures]:
    """Yield all `packets` in order as groups. Set `is_skipped` on static groups at least `_MARGIN_S` before a change.

    Args:
        speed: the ratio of playback duration to real duration.
    """
    pending: deque[GroupOfPictures] = deque()
    margin_s = _MARGIN_S * speed
    for group in _classify_groups(_group_packets(packets), stream, speed):
        if not group.is_static:
            yield from pending
            pending.clear()
            yield group
            continue
        pending.append(group)
        while group.end_s - pending[0].end_s >= margin_s:
            pending[0].is_skipped = True
            yield pending.popleft()
    yield from pending


def mark_leading_groups(
    packets: Iterable[av.Packet], get_remaining_s: Callable[[], float]
) -> Iterator[GroupOfPictures]:
    """Yield all `packets` in order as groups. Set `is_skipped` on those that end at least `_MARGIN_S` before a target.

    Args:
        get_remaining_s: returns the time from the last consumed frame to the target. Raw timestamps cannot locate
            the target, because the clock of a recording may be reset.
    """
    for group, next_group in pairwise(chain(_group_packets(packets), [None])):
        assert group is not None
        if next_group and next_group.packets[0].is_keyframe and all(packet.pts is not None for packet in group.packets):
            group.is_skipped = 0 < next_group.start_s - group.start_s < get_remaining_s() - _MARGIN_S
        yield group


def _group_packets(packets: Iterable[av.Packet]) -> Iterator[GroupOfPictures]:
    """Split `packets` before each keyframe or empty packet, and after `_MAX_GROUP_PACKETS` packets."""
    group_packets: list[av.Packet] = []
    for packet in packets:
        if group_packets and (packet.is_keyframe or not packet.size or len(group_packets) >= _MAX_GROUP_PACKETS):
            yield GroupOfPictures(group_packets)
            group_packets = []
        group_packets.append(packet)
    if group_packets:
        yield GroupOfPictures(group_packets)


def _classify_groups(
    groups: Iterable[GroupOfPictures], stream: av.VideoStream, speed: float
) -> Iterator[GroupOfPictures]:
    """Yield `groups` with `end_s` and `is_static` set by comparing each keyframe with the next."""
    decoder = av.CodecContext.create(stream.codec_context.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.extradata = stream.codec_context.extradata
    decoder.thread_count = 1
    # The thumbnail's blur makes deblocking unnecessary.
    decoder.options = dict(stream.codec_context.options) | {"skip_loop_filter": "all"}
    max_interval_s = _MAX_KEYFRAME_INTERVAL_S * speed
    previous: GroupOfPictures | None = None
    recent_sizes: deque[int] = deque(maxlen=_PACKET_SIZE_WINDOW_GROUPS)
    for group in groups:
        if previous:
            if 0 < group.start_s - previous.start_s <= max_interval_s and group.is_closed:
                group.thumbnail = _decode_thumbnail(decoder, group.packets[0])
            previous.end_s = group.start_s
            recent_sizes.append(previous.max_inter_packet_bytes)
            size_limit = _MAX_PACKET_SIZE_RATIO * median(recent_sizes) + _PACKET_SIZE_TOLERANCE_BYTES
            has_small_packets = bool(previous.max_inter_packet_bytes <= size_limit)
            previous.is_static = has_small_packets and _is_unchanged(previous.thumbnail, group.thumbnail)
            yield previous
        previous = group
    if previous:
        yield previous


def _decode_thumbnail(decoder: av.VideoCodecContext, packet: av.Packet) -> np.ndarray | None:
    """Decode the keyframe `packet` to a blurred YUV thumbnail. Return None if it is corrupt or unsupported."""
    try:
        frames = [*decoder.decode(packet), *decoder.decode(None)]
    except av.FFmpegError:
        frames = []
    decoder.flush_buffers()
    if len(frames) != 1:
        return None
    frame = frames[0]
    if frame.is_corrupt or frame.interlaced_frame or frame.format.name not in _SUPPORTED_PIXEL_FORMATS:
        return None
    return _compute_thumbnail(get_planes(frame))


def _compute_thumbnail(planes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the YUV or BGR `planes` as one blurred image of at most `_THUMBNAIL_SIDE_PX` per side."""
    height, width = planes[0].shape[:2]
    scale = min(1.0, _THUMBNAIL_SIDE_PX / max(width, height))
    size = round(scale * width), round(scale * height)
    return cv2.blur(cv2.merge([_resize_plane(plane, size) for plane in planes]), (3, 3))


def _resize_plane(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `plane` to `size` (width, height) by halving and interpolation, which is faster than area averaging."""
    while plane.shape[1] >= 2 * size[0]:
        plane = halve_image(plane)
    return cv2.resize(plane, size)


def _is_unchanged(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Return whether the thumbnails `first` and `second` exist and differ in no region of `_MIN_CHANGE_HEIGHT_PX`."""
    if first is None or second is None or first.shape != second.shape:
        return False
    change_mask = cv2.bitwise_not(cv2.inRange(cv2.absdiff(first, second), (0,) * 3, (_CHANGE_THRESHOLD,) * 3))
    if not cv2.hasNonZero(change_mask):
        return True
    change_mask = cv2.morphologyEx(change_mask, cv2.MORPH_CLOSE, np.ones((5, 3), np.uint8))
    heights = cv2.connectedComponentsWithStats(change_mask)[2][1:, cv2.CC_STAT_HEIGHT]
    return not (heights >= _MIN_CHANGE_HEIGHT_PX).any()
