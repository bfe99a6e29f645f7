import io

import helpers
import numpy as np
import pytest

from gaitprint import Gallery
from gaitprint.transfer import export_walks


def serialize_arrays(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("strangers.npz", b""),
        ("strangers.npz", serialize_arrays(method="gei/1/", quantiles=np.ones(3))[:-30]),
        ("strangers.npz", serialize_arrays(quantiles=np.ones(3))),
        ("strangers.npz", serialize_arrays(method="gei/1/", quantiles=np.full(3, np.nan))),
        ("segmenter.onnx", b"corrupt"),
        ("model-onnx.onnx", b"corrupt"),
    ],
    ids=["empty", "truncated", "no-method", "nan", "segmenter", "inactive-model"],
)
def test_import_rejects_corrupt_setting(run_cli, tmp_path, filename, content):
    with Gallery.open(tmp_path / "source.gait", create=True, method="gei") as gallery:
        gallery.enroll("p0", helpers.make_walk(0))
        export_walks(gallery, tmp_path / "export")
    (tmp_path / "export" / filename).write_bytes(content)
    assert filename in run_cli("import", tmp_path / "new.gait", tmp_path / "export", exit_code=1).stderr
    assert not (tmp_path / "new.gait").exists()


def test_identify_ignores_corrupt_stored_calibration(tmp_path, caplog):
    with Gallery.open(tmp_path / "g", create=True, method="gei") as gallery:
        gallery.import_subjects({"p0": [helpers.make_walk(0)]}, {"strangers": b"corrupt"}, "source")
        assert gallery.identify(helpers.make_walk(0, 1))[0].candidates[0].name == "p0"
    assert "calibration is corrupt" in caplog.text
