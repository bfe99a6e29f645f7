"""Reading of image directories, pickles and walk files."""

import contextlib
import io
import json
import os
import pickle

import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaitprint import InputError, Walk, find_walks
from gaitprint.media.walk_file import dump_walks, parse_walks

MASKS = helpers.make_masks(0)[:30]
EXPECTED_WALK = Walk.from_silhouettes(MASKS)


def convert_to_palette_image(mask):
    image = Image.fromarray(1 - mask // 255)
    image.putpalette([200, 0, 0, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("convert_mask", "extension"),
    [
        pytest.param(lambda mask: mask, "bmp", id="bmp"),
        pytest.param(lambda mask: mask > 0, "png", id="1_bit"),
        pytest.param(lambda mask: mask // 255, "png", id="zero_one"),
        pytest.param(lambda mask: 255 - mask, "png", id="inverted"),
        pytest.param(lambda mask: mask.astype("u2") * 257, "png", id="16_bit"),
        pytest.param(convert_to_palette_image, "png", id="palette"),
        pytest.param(lambda mask: np.dstack([mask * 0] * 3 + [mask]), "png", id="alpha"),
        pytest.param(lambda mask: np.dstack([mask] * 3 + [mask | 255]), "png", id="opaque_rgba"),
        pytest.param(lambda mask: mask, "jpg", id="jpeg"),
    ],
)
def test_find_walks_is_invariant_to_mask_encoding(tmp_path, convert_mask, extension):
    (walk,) = find_walks(helpers.write_frames(tmp_path, map(convert_mask, MASKS), f"{{}}.{extension}"))
    assert walk.digest == EXPECTED_WALK.digest


def test_find_walks_counts_unreadable_frames_and_non_image_files(tmp_path):
    directory = helpers.write_frames(tmp_path / "outer" / "inner", MASKS)
    (directory / "7.png").write_bytes(b"")
    for file_name in (".DS_Store", "Thumbs.db"):
        (directory / file_name).write_bytes(b"x")
    (walk,) = find_walks(tmp_path / "outer")
    assert walk.frames == 29
    assert walk.warnings == ("1 blank or unreadable frame(s) left out", "2 file(s) that are not pictures left out")


def test_find_walks_treats_photograph_directory_as_video(tmp_path):
    (walk,) = find_walks(helpers.write_frames(tmp_path, helpers.render_rgb_frames(helpers.make_pass(0)), "{}.jpg"))
    assert walk.from_video


def test_find_walks_rejects_oversized_image(tmp_path):
    Image.new("1", (9000, 5000)).save(tmp_path / "1.png")
    with pytest.raises(InputError, match="larger than"):
        list(find_walks(tmp_path))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("convert_masks", [np.asarray, np.asfortranarray, list, lambda masks: masks.astype(">f4")])
def test_pickle_reader_supports_protocols_and_array_layouts(tmp_path, protocol, convert_masks):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(convert_masks(MASKS), protocol))
    assert next(find_walks(tmp_path / "a.pkl")).digest == EXPECTED_WALK.digest


def test_pickle_reader_rejects_other_objects_without_executing_code(tmp_path):
    marker_path = tmp_path / "executed"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    for value in (DirectoryCreator(), np.array([DirectoryCreator()]), {"a": 1}, "text"):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(value))
        with pytest.raises(InputError):
            list(find_walks(tmp_path / "a.pkl"))
    assert not marker_path.exists()


def test_pickle_reader_rejects_too_many_frames(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(np.ones((200_001, 2, 2), np.uint8)))
    with pytest.raises(InputError, match="too many frames"):
        list(find_walks(tmp_path / "a.pkl"))


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("a.pkl", pickle.dumps(MASKS[:4, ::4, ::4])), ("a.walk", dump_walks([EXPECTED_WALK]))],
    ids=["pkl", "walk"],
)
def test_find_walks_returns_valid_walks_or_input_error_for_corrupt_file(tmp_path, file_name, content):
    @given(st.integers(0, 200) | st.integers(len(content) - 300, len(content)), st.binary(min_size=1, max_size=6))
    def check_corruption(offset, replacement):
        (tmp_path / file_name).write_bytes(content[:offset] + replacement + content[offset + len(replacement) :])
        with contextlib.suppress(InputError):
            assert all(walk.silhouettes.shape[1:] == (64, 64) for walk in find_walks(tmp_path / file_name))

    check_corruption()


def test_walk_file_round_trip_preserves_walk_and_key():
    (walk,), key = parse_walks(dump_walks([EXPECTED_WALK], "key"), "name")
    assert (walk.digest, walk.source, key) == (EXPECTED_WALK.digest, "name", "key")
    assert np.array_equal(walk.times_s, EXPECTED_WALK.times_s)
    assert np.array_equal(walk.boxes_xyxy, EXPECTED_WALK.boxes_xyxy)


def test_parse_walks_rejects_newer_format():
    buffer = io.BytesIO()
    np.savez(buffer, about=np.frombuffer(json.dumps({"format": 99}).encode(), "u1"))
    with pytest.raises(InputError, match="format 99, newer"):
        parse_walks(buffer.getvalue(), "a.walk")
