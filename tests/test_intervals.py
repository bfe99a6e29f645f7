from types import SimpleNamespace

import pytest

from gaitprint.core.intervals import has_time_overlap


@pytest.mark.parametrize(
    ("start_s", "end_s", "expected"),
    [
        pytest.param(0, 1, False, id="disjoint"),
        pytest.param(0, 2, False, id="shared_endpoint"),
        pytest.param(0, 3, True, id="partial"),
        pytest.param(3, 4, True, id="contained"),
        pytest.param(2, 5, True, id="identical"),
    ],
)
def test_has_time_overlap_is_strict_and_symmetric(start_s, end_s, expected):
    first, second = SimpleNamespace(start_s=2, end_s=5), SimpleNamespace(start_s=start_s, end_s=end_s)
    assert has_time_overlap(first, second) is expected
    assert has_time_overlap(second, first) is expected
