import math
from dataclasses import replace

import helpers
import numpy as np
import pytest
from summary_helpers import RED
from visit_helpers import DEFAULT_BOX_XYXY

from gaitprint import Gallery
from gaitprint.gallery.stream import Identity
from gaitprint.monitoring.assembler import VisitAssembler


def assemble_consecutive_passes(gallery, subject_indices, interval_s=4):
    """Return the track IDs of each visit, for passes of `subject_indices` in equal clothing, one per `interval_s`."""
    assembler = VisitAssembler(gallery.network_method)
    identities = []
    for track_id, subject_index in enumerate(subject_indices):
        walk = helpers.make_walk(subject_index, 2 + track_id)
        boxes_xyxy = np.tile(np.float32(DEFAULT_BOX_XYXY), (walk.frames, 1))
        times_s = walk.times_s + interval_s * track_id
        walk = replace(walk, track=track_id, times_s=times_s, boxes_xyxy=boxes_xyxy, colors=np.array(RED))
        (match,) = gallery.identify(walk)
        identities.append(Identity(track_id, DEFAULT_BOX_XYXY, is_final=True, match=match))
    assembler.add_identities(identities, math.inf)
    return [[track.track_id for track in visit.tracks] for visit in assembler.pop_visits()]


@pytest.fixture(scope="module", params=[0, 1, 2], ids="{}-enrolled".format)
def gallery(request, tmp_path_factory):
    with Gallery.open(tmp_path_factory.mktemp("assembler") / "site.gait", create=True) as gallery:
        for subject_index in range(request.param):
            walks = [helpers.make_walk(subject_index, take_index) for take_index in range(2)]
            gallery.enroll(f"p{subject_index}", walks, insist=True)
        yield gallery


@pytest.mark.parametrize("other_index", [1, 2, 3])
def test_clothing_does_not_link_two_subjects(gallery, other_index):
    assert assemble_consecutive_passes(gallery, (0, other_index)) == [[0], [1]]


@pytest.mark.parametrize(("interval_s", "expected_track_ids"), [(1, [[0], [1]]), (4, [[0, 1]]), (8, [[0], [1]])])
def test_gait_links_only_consecutive_passes(gallery, interval_s, expected_track_ids):
    assert assemble_consecutive_passes(gallery, (0, 0), interval_s) == expected_track_ids
