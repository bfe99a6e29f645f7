"""`--walk` and `--insist` in `find` and `verify`."""

from dataclasses import replace

import helpers
import pytest

from gaitprint.media.walk_file import dump_walks


def write_walk_file(path, walks_by_number, **overrides):
    """Write the walks at consecutive times. Each of `overrides` lists a field's value for each walk."""
    walks = [
        replace(walk, number=number, track=number, times_s=walk.times_s + 10 * number)
        for number, walk in walks_by_number.items()
    ]
    for name, values in overrides.items():
        walks = [replace(walk, **{name: value}) for walk, value in zip(walks, values, strict=True)]
    path.write_bytes(dump_walks(walks))
    return path


def test_find_selects_walk_by_number_not_index(run_cli, tmp_path):
    path = write_walk_file(tmp_path / "x.walk", {2: helpers.make_walk(0), 3: helpers.make_walk(1)})
    for query_number, other_number in ((2, 3), (3, 2)):
        records = run_cli("find", path, "--walk", query_number, "--in", tmp_path, "--json").records
        assert [record["walk"] for record in records] == [other_number]
    assert "has no walk 1" in run_cli("find", path, "--walk", 1, "--in", tmp_path, exit_code=1).stderr


def test_verify_takes_one_walk_number_per_clip(run_cli, tmp_path):
    first = write_walk_file(tmp_path / "a.walk", {1: helpers.make_walk(0), 2: helpers.make_walk(1)})
    second = write_walk_file(tmp_path / "b.walk", {1: helpers.make_walk(1, 1), 2: helpers.make_walk(2)})
    for arguments, expected_same in (("--walk 2 --walk 1", True), ("--walk 1 --walk 2", False), ("--walk 1", False)):
        assert run_cli("verify", first, second, *arguments.split(), "--json").records[0]["same"] == expected_same
    run_cli("verify", first, second, *["--walk", 1] * 3, exit_code=2)


@pytest.mark.parametrize(
    "command_line", ["verify a.walk b.walk", "verify a.walk --gallery lab.gait --name p0", "find a.walk --in b.walk"]
)
def test_advised_insist_option_exists(run_cli, gallery, tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    write_walk_file(tmp_path / "a.walk", {1: helpers.make_walk(0, 2), 2: helpers.make_walk(0, 3)}, appearance_id=[0, 1])
    write_walk_file(tmp_path / "b.walk", {1: helpers.make_walk(0)})
    assert "--insist" in run_cli(*command_line.split(), exit_code=1).stderr
    assert run_cli(*command_line.split(), "--insist", "--json").records[0]["same"]
