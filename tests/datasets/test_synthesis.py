import pytest

from gaitprint import find_walks, open_data


@pytest.mark.slow
def test_synthesize_writes_dataset_with_its_own_protocol(run_cli, tmp_path):
    (record,) = run_cli("synthesize", tmp_path / "data", "--subjects", 6, "--workers", 1, "--json").records
    assert (record["people"], record["clips"]) == (6, 36)
    rows = run_cli("evaluate", tmp_path / "data", "--workers", 1, "--json").records
    assert [(row["protocol"], row["probe"], row["count"]) for row in rows] == [
        ("synthetic", probe, 3) for probe in ("nm", "bg", "cl", "nm-054")
    ]
    assert rows[0]["rank1"] == 100
    training_ids = {entry.name for entry, _ in open_data(tmp_path / "data").training}
    assert training_ids == {"synthetic-0001", "synthetic-0003", "synthetic-0005"}


def test_synthesize_output_depends_only_on_seed(run_cli, tmp_path):
    digests = []
    for index, (seed, subject_count) in enumerate([(0, 1), (0, 2), (1, 1)]):
        run_cli("synthesize", tmp_path / str(index), "--subjects", subject_count, "--seed", seed, "--workers", 1)
        (walk,) = find_walks(tmp_path / str(index) / "synthetic-0001" / "cl-01-090.walk")
        digests.append(walk.digest)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
def test_synthesize_writes_video_that_gives_walks(run_cli, tmp_path):
    run_cli("synthesize", tmp_path, "--subjects", 1, "--video", "--workers", 1)
    assert len(list(tmp_path.glob("*/*.mp4"))) == 6
    (record,) = run_cli("inspect", tmp_path / "synthetic-0001" / "nm-04-054.mp4", "--json").records
    assert record["usable"]


def test_synthesize_rejects_nonempty_directory_and_invalid_count(run_cli, tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    assert "not an empty directory" in run_cli("synthesize", tmp_path, "--subjects", 1, exit_code=1).stderr
    assert "got 0" in run_cli("synthesize", tmp_path / "new", "--subjects", 0, exit_code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
