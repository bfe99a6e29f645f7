import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import InputError
from gaitprint.media.track_tables import read_track_table
from gaitprint.utils.limits import MAX_BOXES_PER_FRAME

EXPECTED_BOXES = {(1, 7): [10.5, 20, 40.5, 120], (2, 7): [12.5, 20, 42.5, 120]}
SUPERVISION_HEADER = "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_index\n"


def read_content(tmp_path, content):
    path = tmp_path / "tracks.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_track_table(path)


def assert_expected_boxes(table, scale=1):
    rows = [row for frame_rows in table.rows_by_frame.values() for row in frame_rows.values()]
    boxes = {(row.frame_number, row.track_id): np.multiply(row.box_xyxy, scale).round(6).tolist() for row in rows}
    assert boxes == EXPECTED_BOXES


TABLES = {
    "mot": "1,7,11.5,21,30,100,1,-1,-1,-1\n2,7,13.5,21,30,100,1,-1,-1,-1\n",
    "spaces": " 1  7 11.5 21 30 100\n\n2 7 13.5 21 30 100",
    "decimal_commas": "1;7;11,5;21;30;100;0,9\r\n2;7;13,5;21;30;100;0,9\r\n;;;;;;\r\n",
    "quotes": '"1","7","11,5","21","30","100"\n"2","7","13.5","21","30","100"\n',
    "utf16_tabs": "1\t7\t11.5\t21\t30\t100\n2\t7\t13.5\t21\t30\t100\n".encode("utf-16"),
    "unknown_header": "Bild,Spur,links,oben,Breite,Höhe\n1,7,11.5,21,30,100\n2,7,13.5,21,30,100\n".encode("cp1252"),
    "title": "Door, 2026\n\nid,frame,bb_left,bb_top,bb_width,bb_height\n7,1,11.5,21,30,100\n7,2,13.5,21,30,100",
    "corners": "frame,id,x1,y1,x2,y2\n1,7,10.5,20,40.5,120\n2,7,12.5,20,42.5,120\n",
    "centers_from_frame_0": "Frame;Track ID;cx;cy;w;h\n0;7;25,5;70;30;100\n1;7;27,5;70;30;100\n",
    "supervision": SUPERVISION_HEADER
    + "10.5,20,40.5,120,0,0.9,7,person,0\n1,1,90,40,2,0.9,8,car,0\n5,5,9,30,0,0.4,,person,1\n"
    + "12.5,20,42.5,120,1,,7,bicycle,1\n",
    "ignored_duplicate": "1,7,11.5,21,30,100,1\n1,7,50,21,30,100,0\n2,7,13.5,21,30,100,1\n2,-1,9,9,9,30,1\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_read_track_table_gives_same_boxes_for_each_layout(tmp_path, name):
    assert_expected_boxes(read_content(tmp_path, TABLES[name]))


def test_read_track_table_reads_yolo_directory(tmp_path):
    (tmp_path / "clip_1.txt").write_text("0 0.1275 0.35 0.15 0.5 7\n2 0.5 0.5 0.4 0.2 8\n")
    (tmp_path / "clip_2.txt").write_text("0 0.1375 0.35 0.15 0.5 0.91 7\n0 0.5 0.5 0.1 0.4 0.35\n")
    (tmp_path / "classes.txt").write_text("person\n")
    assert_expected_boxes(read_track_table(tmp_path), scale=200)
    (tmp_path / "other_1.txt").touch()
    with pytest.raises(InputError, match="several clips"):
        read_track_table(tmp_path)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no boxes"),
        (SUPERVISION_HEADER, "no boxes"),
        ("1,-1,5,5,9,30", "line 1 .*negative track ID"),
        ("0,1,5,5,9,30", "line 1 .*invalid frame"),
        ("1,1,5,5", "line 1, column 5"),
        ("1,1,5,5,9,30,1,-1\n2,1,,5,9,30,1,-1", "line 2, column 3"),
        ('1,1,"1,234",5,9,30', "line 1, column 3"),
        ("1,1,5,5,9,30\n1,1,6,5,9,30", "line 2 lists track 1 twice"),
        ("1,1,10,20,40,120\n2,1,60,20,91,120\n3,1,110,20,140,120", "line 1 has right and bottom edges"),
        ("1,1,5,5,9,30\n2,1,5000,5,9,30", "line 2 has a box far outside the 320x240 frame"),
        ("1,1,1,1,1e300,1e300", "line 1 has a box far outside"),
        pytest.param(
            "".join(f"1,{track_id},5,5,9,30\n" for track_id in range(MAX_BOXES_PER_FRAME + 1)),
            f"line {MAX_BOXES_PER_FRAME + 1} exceeds the limit",
            id="too_many_boxes",
        ),
    ],
)
def test_read_track_table_names_file_and_invalid_line(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=f"tracks.csv: .*{expected_message}"):
        read_content(tmp_path, content).validate_frame_size(320, 240)


def test_read_track_table_returns_finite_boxes_or_input_error(tmp_path):
    cells = st.sampled_from(["1", "2", "30", "-1", "0", "", "1e308", "-1e308", "nan", '"', "x", "1.5"])

    @given(st.lists(st.lists(cells, min_size=5, max_size=8).map(",".join), max_size=3).map("\n".join))
    def check_content(content):
        with contextlib.suppress(InputError):
            table = read_content(tmp_path, content)
            table.validate_frame_size(320, 240)
            assert all(
                np.isfinite(row.box_xyxy).all() for rows in table.rows_by_frame.values() for row in rows.values()
            )

    check_content()
