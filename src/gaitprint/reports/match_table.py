"""The CSV output of `identify`: one row per walk."""

from gaitprint.media.overwrite_policy import define_csv_type
from gaitprint.reports.serialization import serialize_match
from gaitprint.scoring.results import Match
from gaitprint.utils.csv_export import encode_csv
from gaitprint.utils.files import StrPath, write_bytes_atomically

_COLUMNS = (
    *("source", "walk", "track", "start_s", "end_s"),
    *("name", "possibly", "chance", "top_candidate", "score", "usable", "reason"),
)
MATCH_TABLE = define_csv_type("a table written by gaitprint identify", _COLUMNS)

type MatchRow = list[object]


def build_match_row(match: Match) -> MatchRow:
    """Return the cells of `match`. They equal the JSON values of the same names, with None for an empty cell."""
    record = serialize_match(match) | {"top_candidate": match.candidates[0].name if match.candidates else None}
    return [record[column] for column in _COLUMNS]


def write_match_table(path: StrPath, rows: list[MatchRow]) -> None:
    write_bytes_atomically(path, encode_csv([_COLUMNS, *rows]))
