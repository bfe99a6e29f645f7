"""A compact representation of a walk (about 20 kB), so that the walks of a day of video fit in memory."""

from dataclasses import dataclass, field, replace

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.media.walk_file import dump_walks, parse_walks
from gaitprint.methods import load_method
from gaitprint.methods.base import Method
from gaitprint.preprocessing.quality import Quality, assess
from gaitprint.utils.formatting import format_time_span
from gaitprint.utils.html import render_figures
from gaitprint.utils.linalg import l2_normalize

_TRAJECTORY_STEP_S = 0.3


@dataclass(frozen=True, eq=False)
class WalkSummary:
    """The metadata of a `Walk`, with its embedding and its serialized content in place of the decoded arrays.

    The field names are keys in the cache files of `group`, so they must not change.

    Attributes:
        colours: `Walk.colors` as nested lists.
        route: the trajectory of the bounding box, as rows of (time_s, left, top, right, bottom).
        picture: a JPEG image, which shows the face if the clip does.
        packed_signature: the embedding, as little-endian float16.
        packed_walk: the walk in `.walk` format.
        recording: an ID shared by walks whose timestamps, track numbers and appearance are comparable.
        fingerprint: that of the method that computed the embedding.
    """

    source: str
    number: int
    track: int
    start_s: float
    end_s: float
    frames: int
    quality: Quality = field(repr=False)
    warnings: tuple[str, ...] = field(repr=False)
    box_xyxy: tuple[float, ...] | None = field(repr=False)
    heights_per_s: float | None = field(repr=False)
    digest: str = field(repr=False)
    colours: list[list[float]] | None = field(repr=False)
    route: list[list[float]] = field(repr=False)
    picture: bytes = field(repr=False)
    packed_signature: bytes = field(repr=False)
    packed_walk: bytes = field(repr=False)
    recording: int = field(default=0, repr=False)
    fingerprint: str = field(default="", repr=False)

    @classmethod
    def from_walk(cls, walk: Walk, method: Method | None = None) -> WalkSummary:
        """Summarize `walk` with the embedding of `method`, by default the bundled stridenet."""
        method = method or load_method()
        return cls(
            source=walk.source,
            number=walk.number,
            track=walk.track,
            start_s=walk.start_s,
            end_s=walk.end_s,
            frames=walk.frames,
            quality=assess(walk),
            warnings=walk.warnings,
            box_xyxy=walk.box_xyxy,
            heights_per_s=walk.heights_per_s,
            digest=walk.digest,
            colours=None if walk.colors is None else walk.colors.tolist(),
            route=_sample_trajectory(walk),
            picture=walk.picture(),
            packed_signature=l2_normalize(method.encode([walk])).astype("<f2").tobytes(),
            packed_walk=dump_walks([walk]),
            fingerprint=method.fingerprint,
        )

    @property
    def embedding(self) -> np.ndarray:
        return np.frombuffer(self.packed_signature, "<f2")

    def load(self) -> Walk:
        """Deserialize the full `Walk`, which a gallery can enroll or identify."""
        (walk,), _ = parse_walks(self.packed_walk, self.source)
        return replace(walk, crop=self.picture)

    def get_captioned_image(self) -> tuple[bytes, str]:
        return self.picture, f"walk {self.number}, {format_time_span(self.start_s, self.end_s)}"

    def _repr_html_(self) -> str:
        return render_figures(self.source, [self.get_captioned_image()])


def _sample_trajectory(walk: Walk) -> list[list[float]]:
    """Return (time_s, left, top, right, bottom) of the bounding box of `walk`, every `_TRAJECTORY_STEP_S` seconds."""
    if walk.boxes_xyxy is None:
        return []
    times_s = np.append(np.arange(walk.start_s, walk.end_s, _TRAJECTORY_STEP_S), walk.end_s)
    coordinates = [np.interp(times_s, walk.times_s, values).round() for values in walk.boxes_xyxy.T]
    return np.column_stack([times_s.round(2), *coordinates]).tolist()
