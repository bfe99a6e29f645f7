"""Image sequences (photographs or masks) in a directory or a tar archive."""

import io
import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from gaitprint.errors import InputError
from gaitprint.media.frames import Frame, convert_array_to_frame
from gaitprint.utils.files import translate_os_errors
from gaitprint.utils.limits import MAX_ARCHIVE_BYTES, MAX_IMAGE_PIXELS, MAX_SEQUENCE_FRAMES

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".pbm", ".ppm", ".webp", ".gif")
_ALLOWED_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "PPM", "WEBP", "GIF")
_SAMPLE_COUNT = 9

# Criteria for a mask with soft edges or JPEG noise. Levels are normalized to 0-1, with the background at 0.
_FOREGROUND_THRESHOLD = 0.2
_MAX_PURE_BACKGROUND_LEVEL = 0.04
_MIN_PURE_BACKGROUND_FRACTION = 0.8
_MIN_PURE_FOREGROUND_LEVEL = 0.85
_MIN_PURE_FOREGROUND_FRACTION = 0.55
# In addition, the unnormalized minimum must be black or the maximum white.
_MAX_BLACK_RATIO = 0.03
_MIN_WHITE_VALUE = 250


def is_image(name: str) -> bool:
    """Return whether the file `name` has an image extension and is not hidden."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def make_natural_sort_key(name: str) -> list[str | int]:
    """Return a case-insensitive sort key for `name` that orders "2.png" before "10.png"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,30})", name.lower()))]


@dataclass
class ImageSequence:
    """The image files of one clip, in natural sort order and decoded lazily.

    Attributes:
        read_file: returns the encoded bytes for an entry of `names`.
        ignored_file_count: the number of directory entries that are not images.
        unreadable_names: the entries of `names` that have failed to decode so far.
    """

    source: str
    names: Sequence[str]
    read_file: Callable[[str], bytes]
    ignored_file_count: int = 0
    unreadable_names: set[str] = field(default_factory=set)
    _sample_cache: dict[str, Image.Image | None] = field(default_factory=dict)

    @classmethod
    def from_directory(cls, directory: Path, source: str) -> ImageSequence:
        """List the images in `directory`. If it has no images and exactly one subdirectory, descend into that."""
        with translate_os_errors(source):
            entries = list(os.scandir(directory))
        names = sorted((entry.name for entry in entries if is_image(entry.name)), key=make_natural_sort_key)
        subdirectories = [entry for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__MACOSX"))]
        if not names and len(subdirectories) == 1 and not subdirectories[0].is_symlink():
            return cls.from_directory(Path(subdirectories[0].path), source)
        if not names:
            remedy = "specify a directory that directly contains the frames of one clip"
            raise InputError(source, "contains no images", remedy)
        if len(names) > MAX_SEQUENCE_FRAMES:
            cause = f"contains {len(names):,} images, more than the limit of {MAX_SEQUENCE_FRAMES:,}"
            raise InputError(source, cause, "split the directory, or provide a video")
        return cls(source, names, lambda name: (directory / name).read_bytes(), len(entries) - len(names))

    @classmethod
    def from_archive(cls, archive: Path, directory: str) -> ImageSequence:
        """List the images in `directory`, a member path of the tar file `archive`."""
        files = read_archive_directories(archive)[directory]
        return cls(f"{archive}:{directory}", sorted(files, key=make_natural_sort_key), files.__getitem__)

    def sample_images(self) -> list[Image.Image]:
        """Decode an evenly spaced sample of the images and return the readable ones."""
        stride = max(1, len(self.names) // _SAMPLE_COUNT)
        self._sample_cache = {name: self.decode_image(name) for name in self.names[::stride]}
        images = list(filter(None, self._sample_cache.values()))
        if not images:
            raise InputError(self.source, "its images cannot be decoded", "export the frames again as PNG or JPEG")
        return images

    def __iter__(self) -> Iterator[Image.Image | None]:
        """Yield each decoded image, or None for an unreadable file."""
        return (self._sample_cache.pop(name, None) or self.decode_image(name) for name in self.names)

    def decode_image(self, name: str) -> Image.Image | None:
        """Decode the file `name` and apply its EXIF orientation. Return None if it is unreadable."""
        try:
            image = Image.open(io.BytesIO(self.read_file(name)), formats=_ALLOWED_FORMATS)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if "exif" in image.info:
                ImageOps.exif_transpose(image, in_place=True)
        except Image.DecompressionBombError as error:
            raise InputError(self.source, f"{name} is larger than 8192x4352 pixels", "downscale the frames") from error
        except OSError, ValueError, SyntaxError:
            self.unreadable_names.add(name)
            return None
        return image


def extract_mask_channel(image: Image.Image) -> np.ndarray:
    """Return the alpha channel of `image` if it has transparent pixels, otherwise its luma."""
    if image.mode in ("L", "1", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        if alpha.min() < 128:
            return alpha
    return np.asarray(image.convert("L"))


def iterate_image_frames(images: ImageSequence, fps: float) -> Iterator[Frame]:
    """Yield the readable `images` as frames, timestamped by their index at `fps`."""
    for index, image in enumerate(images):
        if image is not None:
            # Pillow's conversion would clip 16-bit grayscale to white.
            pixels = np.asarray(image) >> 8 if image.mode.startswith("I;16") else np.asarray(image.convert("RGB"))
            yield convert_array_to_frame(pixels.astype(np.uint8, copy=False), index / fps, images.source, index + 1)


def is_mask_sequence(channels: Sequence[np.ndarray]) -> bool:
    """Return whether more than half of the single-channel images in `channels` are masks."""
    return sum(map(_is_mask, channels)) > len(channels) / 2


def _is_mask(channel: np.ndarray) -> bool:
    """Return whether `channel` has at most two values, or is black and white apart from soft edges or JPEG noise."""
    channel = channel[::2, ::2]
    low, high = float(channel.min()), float(channel.max())
    if ((channel == low) | (channel == high)).all():
        return True
    levels = (channel - low) / (high - low)
    levels = levels if np.median(levels) < 0.5 else 1 - levels
    background, foreground = levels[levels < _FOREGROUND_THRESHOLD], levels[levels >= _FOREGROUND_THRESHOLD]
    is_bimodal = (
        np.mean(background < _MAX_PURE_BACKGROUND_LEVEL) > _MIN_PURE_BACKGROUND_FRACTION
        and np.mean(foreground > _MIN_PURE_FOREGROUND_LEVEL) > _MIN_PURE_FOREGROUND_FRACTION
    )
    return bool(is_bimodal and (low <= _MAX_BLACK_RATIO * high or high >= _MIN_WHITE_VALUE))


def read_archive_directories(archive: Path) -> dict[str, dict[str, bytes]]:
    """Read the images in the tar file `archive` into memory as {directory: {file name: encoded bytes}}."""
    with translate_os_errors(archive):
        return _read_archive_cached(archive, archive.stat().st_mtime_ns)


@lru_cache(maxsize=1)  # datasets are read one archive at a time
def _read_archive_cached(archive: Path, _mtime_ns: int) -> dict[str, dict[str, bytes]]:
    directories: dict[str, dict[str, bytes]] = {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.offset_data + member.size > MAX_ARCHIVE_BYTES or member.issparse():
                    cause = f"expands to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GB"
                    raise InputError(archive, cause, "extract the archive first")
                path = PurePosixPath(member.name)
                if member.isfile() and is_image(path.name) and (stream := tar.extractfile(member)):
                    directories.setdefault(str(path.parent), {})[path.name] = stream.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(archive, "is not a valid tar archive, or is truncated", "download it again") from error
    return directories
