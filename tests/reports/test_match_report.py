import base64
import re
from dataclasses import replace

import cv2
import helpers
import numpy as np
import pytest
from hypothesis import given, strategies

from gaitprint import Gallery, load_method
from gaitprint.methods import CLASSICAL_METHODS
from gaitprint.reports.matches import write_match_report
from gaitprint.reports.method_templates import get_template_view
from gaitprint.reports.similarity_scale import SimilarityScale


def render_report(gallery_path, method, walks, report_path, **options):
    with Gallery.open(gallery_path, method=method) as gallery:
        matches = gallery.identify(walks, **options)
        write_match_report(report_path, gallery, matches)
    return matches, report_path.read_text()


def test_geni_report_shows_entropy_image_and_one_scale(gallery, tmp_path):
    probe = helpers.make_walk(1, 2)
    (match,), html = render_report(gallery.path, "geni", [probe], tmp_path / "report.html")
    png = base64.b64decode(re.search(r'base64,([^"]+)" alt="Gait Entropy Image of this walk"', html)[1])
    image = cv2.resize(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE), (44, 64))
    method = load_method("geni")
    assert np.corrcoef(image.ravel(), method.encode(probe))[0, 1] < -0.98

    def compute_similarity(name):
        walks = [probe, *(helpers.make_walk(int(name[1:]), take_index) for take_index in range(2))]
        embeddings = method.encode(walks)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return (embeddings[1:] @ embeddings[0]).max()

    similarities = [compute_similarity(candidate.name) for candidate in match.candidates[:3]]
    captions = re.findall(r"</b>, similarity ([\d.]+)", html)
    assert list(map(float, captions)) == pytest.approx(similarities, abs=1e-3)
    marker_xs = list(map(float, re.findall(r'<circle cx="([\d.]+)"', html)))
    threshold_x = float(re.search(r'<path d="M([\d.]+) 24V', html)[1])
    slope, intercept = np.polyfit(similarities, marker_xs, 1)
    assert slope * match.threshold + intercept == pytest.approx(threshold_x, abs=1)


def test_report_of_fused_methods_and_walks_shows_each_template(gallery, tmp_path):
    probes = [helpers.make_walk(1, 2), helpers.make_walk(1, 3)]
    matches, html = render_report(gallery.path, "geni+msi", probes, tmp_path / "report.html", one_person=True)
    assert re.findall("<h3>(.*)</h3>", html) == ["Gait Entropy Image", "Motion Silhouette Image"] * 2
    assert re.findall(r"</b>, similarity ([\d.]+)", html) == [f"{matches[0].likeness:.3f}"] * 2


@pytest.mark.parametrize("method", CLASSICAL_METHODS.values(), ids=CLASSICAL_METHODS)
def test_each_classical_method_has_a_template_of_constant_shape(method):
    view = get_template_view(method)
    assert view is not get_template_view(replace(method, name="custom"))
    walks = helpers.make_walk(0).slice_by_time(0, 0.3), helpers.make_walk(1)
    short_image, long_image = (view.compute_image(method, walk) for walk in walks)
    assert short_image.shape == long_image.shape
    assert 0 <= long_image.min() < long_image.max() <= 1


@given(*[strategies.lists(strategies.floats(-1, 1, width=32), min_size=size, max_size=9) for size in (1, 0)])
def test_similarity_scale_covers_marked_values(marked, impostor):
    scale = SimilarityScale.from_similarities(marked, np.array(impostor))
    assert all(-1e-3 <= scale.compute_position(similarity) <= 1 + 1e-3 for similarity in marked)


def test_report_states_closed_set_only_with_closed_option(gallery, run_cli, tmp_path):
    probe_path, report_path = helpers.write_pickle(tmp_path / "probe.pkl", 9), tmp_path / "report.html"
    for options in ([], ["--closed"]):
        run_cli("identify", gallery.path, probe_path, "--report", report_path, *options)
        assert ("<b>Closed set:</b>" in report_path.read_text()) == bool(options)
