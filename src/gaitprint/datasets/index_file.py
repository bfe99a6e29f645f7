"""The index file that maps the walk files of an extracted dataset to their labels."""

import json
from pathlib import Path

from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.errors import InputError

INDEX_FILENAME = "gaitprint-index.json"
INDEX_FORMAT = 1


def serialize_index(dataset: Dataset) -> str:
    """Return the index of `dataset` as JSON. Every entry's path must be under `dataset.root`."""
    records = []
    for entry in dataset.entries:
        relative_path = entry.path.relative_to(dataset.root).as_posix()
        records.append([relative_path, entry.name, entry.condition, entry.view, entry.span_s, dict(entry.labels)])
    return json.dumps({"format": INDEX_FORMAT, "layout": dataset.layout, "entries": records})


def read_index(root: Path) -> Dataset:
    """Return the dataset that the index file in the directory `root` lists."""
    index_path = root / INDEX_FILENAME
    try:
        index = json.loads(index_path.read_bytes())
        if index["format"] > INDEX_FORMAT:
            cause = f"was written by a newer gaitprint: format must be at most {INDEX_FORMAT}, got {index['format']}"
            raise InputError(index_path, cause, "upgrade gaitprint")
        entries = [
            Entry(root / path, subject_id, condition, view, "", span_s and (span_s[0], span_s[1]), labels)
            for path, subject_id, condition, view, span_s, labels in index["entries"]
        ]
        return Dataset(root, index["layout"], entries)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = "is unreadable or corrupt: expected JSON with the keys format, layout and entries"
        raise InputError(index_path, cause, "run extract again") from error
