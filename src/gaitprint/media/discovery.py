"""Discovery of clips by file name."""

import re
from pathlib import Path

from gaitprint.media.images import is_image, make_natural_sort_key
from gaitprint.utils.files import translate_os_errors

MIN_SEQUENCE_FRAMES = 8
"""In a directory with other content, fewer images than this are treated as portraits or thumbnails, not as a clip."""
_VIDEO_EXTENSIONS = (
    "mp4|m4v|mov|avi|mkv|webm|mts|m2ts|ts|mpg|mpeg|wmv|flv|3gp|ogv|dv|mxf|dav|h264|264|h265|hevc|y4m|gif"
)
CLIP_FILE_PATTERN = re.compile(rf"[^.].*\.({_VIDEO_EXTENSIONS}|pkl|walk)", re.IGNORECASE | re.DOTALL)
_SILHOUETTE_TOKENS = {"sil", "sils"}
_OTHER_MODALITY_TOKENS = {
    "rgb", "rgbs", "ratio", "ratios", "pose", "poses", "smpls", "par", "pars", "lidar", "pcds", "heatmap",
}  # fmt: skip


def is_video(name: str) -> bool:
    """Return whether the file `name` has a video extension and is not hidden."""
    return bool(CLIP_FILE_PATTERN.fullmatch(name)) and not name.lower().endswith((".pkl", ".walk"))


def filter_silhouette_files(names: list[str]) -> list[str]:
    """Return the file `names` of one directory without the auxiliary pickles that OpenGait stores with silhouettes.

    Among silhouette pickles, prefer those without "sync" in the name, then those with "aligned".
    """
    tokens_by_name = {name: set(re.split(r"[^a-z]+", name.lower())) for name in names if name.endswith(".pkl")}
    other_modalities = {name for name, tokens in tokens_by_name.items() if tokens & _OTHER_MODALITY_TOKENS}
    priorities = {
        name: ("sync" not in tokens, "aligned" in tokens)
        for name, tokens in tokens_by_name.items()
        if tokens & _SILHOUETTE_TOKENS and name not in other_modalities
    }
    if not priorities:
        return names
    max_priority = max(priorities.values())
    excluded = other_modalities | {name for name, priority in priorities.items() if priority < max_priority}
    return [name for name in names if name not in excluded]


def find_clips(directory: Path) -> list[Path]:
    """Return the videos, pickles and walk files under `directory`, or an empty list if it is itself a single clip."""
    with translate_os_errors(directory):
        if _is_single_clip(filter_silhouette_files([path.name for path in directory.iterdir()])):
            return []
        paths = (parent / name for parent, _, names in directory.walk() for name in filter_silhouette_files(names))
        clip_paths = (path for path in paths if _is_clip_file(path.name) and path.is_file())
        return sorted(clip_paths, key=lambda path: make_natural_sort_key(str(path)))


def _is_clip_file(name: str) -> bool:
    return bool(CLIP_FILE_PATTERN.fullmatch(name)) and not is_image(name)


def _is_single_clip(names: list[str]) -> bool:
    """Return whether a directory with the entries `names` is one image sequence or one pickled sequence."""
    clip_names = [name for name in names if _is_clip_file(name)]
    image_count = sum(map(is_image, names))
    if not clip_names:
        return image_count > 0
    if len(clip_names) == 1 and clip_names[0].endswith(".pkl"):
        return True
    return not any(map(is_video, clip_names)) and image_count >= MIN_SEQUENCE_FRAMES
