import contextlib
from dataclasses import replace

import helpers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import InputError, evaluate
from gaitprint.datasets.manifest import read_manifest
from gaitprint.media.walk_file import dump_walks

VALID_MANIFEST = "path,name,start_s,end_s\nclips/a.mp4,007,1.5,4\nclips/é.mp4,Zoë O’Neil-Ávila,,\n"  # noqa: RUF001


def parse_manifest(directory, content):
    """Write the bytes `content` to m.csv in `directory`, and return each entry's (relative path, name, span_s)."""
    (directory / "m.csv").write_bytes(content)
    entries = read_manifest(directory / "m.csv")
    return [(entry.path.relative_to(directory).as_posix(), entry.name, entry.span_s) for entry in entries]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "convert_dialect",
    [
        str,
        lambda text: text.replace(",", ";").replace("1.5", "1,5"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace("path,name", " Path , NAME"),
        lambda text: text.replace("\n", "\r\n,,,\r\n\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "Our walks,,,\n\n" + text,
        lambda text: "sep=,\n" + text.replace("007", '"007"'),
    ],
)
def test_read_manifest_accepts_dialects_and_encodings(tmp_path, convert_dialect, encoding):
    expected = [("clips/a.mp4", "007", (1.5, 4)), ("clips/é.mp4", "Zoë O’Neil-Ávila", None)]  # noqa: RUF001
    assert parse_manifest(tmp_path, convert_dialect(VALID_MANIFEST).encode(encoding)) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,who\na,b", "columns path and name"),
        ("path,name\n", "no clips"),
        ("path,name\na.mp4,", "line 2"),
        ("path,name\na.mp4,Lee, Ann", "too many cells: expected 2, got 3"),
        ("path;name;end_s\na;b;1,234", "thousands"),
        ("path,name,start_s\na,b,1:30", "must be non-negative numbers, got '1:30'"),
        ("path,name,name\na,b,c", "duplicate column 'name'"),
        ('path,name\na,"b\nc,d\n', "line 2 has an unclosed quote"),
        ('path,name,note\na,b,"tall\nc,d,\ne,f,six feet 2"\n', "line 2 has an unclosed quote"),
        ('path,name,note\na,b,\nc,d,"x', "line 3 has an unclosed quote"),
        ("path,name,start,end\na,b,10,80", "column 'start' does not specify seconds"),
    ],
)
def test_read_manifest_rejects_invalid_table(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_manifest(tmp_path, text.encode())


def test_read_manifest_raises_only_input_error_on_corrupt_bytes(tmp_path):
    content = VALID_MANIFEST.encode()

    @given(st.binary(max_size=40), st.integers(0, len(VALID_MANIFEST)))
    def check_insertion(inserted_bytes, offset):
        (tmp_path / "m.csv").write_bytes(content[:offset] + inserted_bytes + content[offset:])
        with contextlib.suppress(InputError):
            assert all(entry.name for entry in read_manifest(tmp_path / "m.csv"))

    check_insertion()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gb18030", ["张伟", "王芳"]),
        ("cp1251", ["Иван", "Ольга"]),
        ("cp932", ["山田太郎", "さくら"]),
        ("cp1252", ["Conceição Þórður"]),
        ("cp1252", ["Núñez"]),
        ("cp1252", ["José"]),
        ("cp1252", ["Gaëlle", "Hélène"]),
    ],
)
def test_read_manifest_detects_code_page_and_warns(tmp_path, encoding, names):
    (tmp_path / "m.csv").write_bytes("".join(["path,name\n", *(f"a.mp4,{name}\n" for name in names)]).encode(encoding))
    warnings = []
    assert [entry.name for entry in read_manifest(tmp_path / "m.csv", warnings=warnings)] == names
    (warning,) = warnings
    assert f"{encoding} was assumed" in warning
    assert "--encoding" in warning


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "李"), ("cp1250", "Dvořák")])
def test_read_manifest_prefers_explicit_encoding(tmp_path, encoding, name):
    (tmp_path / "m.csv").write_bytes(f"path,name\na.mp4,{name}\n".encode(encoding))
    warnings = []
    assert (read_manifest(tmp_path / "m.csv", encoding, warnings)[0].name, warnings) == (name, [])


def test_read_manifest_decodes_any_unicode_name_without_warning(tmp_path):
    @given(st.text(st.characters(categories=["Lo", "Ll"]), min_size=1), st.sampled_from(["utf-8", "utf-16"]))
    def check_round_trip(name, encoding):
        (tmp_path / "m.csv").write_bytes(f"path,name,note\na.mp4,ada,{name}\n".encode(encoding))
        warnings = []
        assert (read_manifest(tmp_path / "m.csv", warnings=warnings)[0].labels, warnings) == ({"note": name}, [])

    check_round_trip()


def test_read_manifest_detects_encoding_from_last_row_of_large_table(tmp_path):
    rows = f"a.mp4,ada,{'x' * 1000}\n" * 1000
    assert parse_manifest(tmp_path, f"path,name,note\n{rows}b.mp4,José,\n".encode())[-1][1] == "José"


def test_read_manifest_accepts_time_column_variants_and_multiline_cells(tmp_path):
    content = b'path,name,Start (s),end seconds,note\na.mp4,b,1,2,"rain\nlater sun"\n'
    assert parse_manifest(tmp_path, content) == [("a.mp4", "b", (1, 2))]


def test_evaluate_selects_walk_by_manifest_column(tmp_path):
    for take in range(2):
        walks = [replace(helpers.make_walk(subject, take), number=subject + 1) for subject in range(2)]
        (tmp_path / f"{take}.walk").write_bytes(dump_walks(walks))
    lines = [f"{take}.walk,p{subject},{subject + 1}" for take in range(2) for subject in range(2)]
    (tmp_path / "m.csv").write_text("\n".join(["path,name,walk", *lines]))
    (row,) = evaluate(tmp_path / "m.csv").rows()
    assert (row["gallery"], row["count"], row["rank1"]) == (2, 2, 100)
