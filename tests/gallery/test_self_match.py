import pytest

from gaitprint import Gallery, Reading


@pytest.mark.slow
def test_identify_warns_only_for_enrolled_video(clips, tmp_path):
    warnings = []
    read_options = Reading(note=lambda source, message: warnings.append((source, message)))
    with Gallery.open(tmp_path / "lab.gait", create=True) as gallery:
        gallery.enroll("p1", clips["p1"])
        gallery.identify([clips["p1"], clips["p1-again"]], reading=read_options)
    assert [source for source, message in warnings if "self-match" in message] == [str(clips["p1"])]
