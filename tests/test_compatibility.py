"""Backward compatibility with the stored files and the public names of release 0.2.0. Additions are allowed.

fixtures/README.md describes the files.
"""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from pathlib import Path

import httpx
import numpy as np
import pytest

import gaitprint

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "0.2.0"
SERVER_TIMEOUT_S = 60
TOLERANCE = 2e-3
"""Relative and absolute. Embeddings are stored as float16, and their rounding may differ between CPUs."""
MESSAGE_KEYS = {"reason", "advice", "warnings"}
"""JSON keys whose values are messages. The keys are stable, but the wording is not."""

PARAMETERS = {
    "Gallery.open": "path create method model classifier device",
    "Gallery.enroll": "name clips walk reading on_error insist",
    "Gallery.enroll_walks": "name walks insist",
    "Gallery.identify": "clip top far reading closed one_person",
    "Gallery.identify_as_found": "clip top far reading closed",
    "Gallery.verify": "name clip far walk reading",
    "Gallery.people": "",
    "Gallery.walks": "name",
    "Gallery.load_walk": "",
    "Gallery.rename": "old new join insist",
    "Gallery.remove_walk": "",
    "Gallery.forget": "name",
    "Gallery.check": "far",
    "Gallery.keep_method": "",
    "Method": "name describe flow_size signature",
    "Method.encode": "walks",
    "Reading": "fps segmenter flow_size note progress name speed rotate tracks masks encoding device",
    "Walk.from_silhouettes": "masks fps",
    "Walk.picture": "",
    "WalkFinder": "source fps segmenter tracks masks device",
    "WalkFinder.push": "frame time_s",
    "WalkFinder.finish": "",
    "WalkFinder.take_missed": "",
    "Workers": "processes scheduler",
    "assess": "walk",
    "evaluate": "data protocol methods model classifier reading workers enrolled far one_person signatures",
    "find": "clip among walk far reading workers on_error",
    "find_walks": "clip reading fps",
    "group": "clips gallery far reading workers cache on_error",
    "load_method": "name model device",
    "open_data": "data protocol reading workers",
    "verify": "first second method model far walk reading",
    "transfer:enroll_from": "gallery on_error reading workers insist",
    "transfer:calibrate": "gallery on_error reading workers",
    "transfer:merge": "gallery",
    "transfer:export_walks": "gallery",
    "transfer:import_walks": "gallery",
    "evaluation.metrics:ranks": "scores truth",
    "evaluation.metrics:cmc": "places most weights",
    "evaluation.metrics:average_precisions": "scores relevant",
    "evaluation.metrics:error_rates": "genuine impostor",
    "evaluation.metrics:equal_error_rate": "genuine impostor",
    "evaluation.metrics:open_set_rates": "genuine rival false_accept_rates",
    "evaluation.metrics:paired_difference": "first second people weights",
    "evaluation.metrics:interval_over_people": "hits people weights",
    "training.jobs:train": "",
}
"""Public callables, as `attribute` of gaitprint or `module:attribute`, and their keyword parameters."""

ATTRIBUTES = {
    "Found": "walk same answer score chance likeness",
    "Group": "number name match walks visits",
    "Grouping": "walks unusable",
    "Match": "walk name possibly answer reason advice score candidates likeness threshold chance pooled quality",
    "Method": "name describe flow_size signature",
    "Verdict": "same score threshold chance reason",
    "Walk": "silhouettes times_s boxes_xyxy start_s end_s frames source number track box_xyxy heights_per_s mirrored "
    "warnings",
}


def load_json(filename):
    return json.loads((RELEASE_DIRECTORY / filename).read_text("utf-8"))


def assert_contains(actual, expected, location="result"):
    """Assert that the JSON value `actual` equals `expected`, allowing additional keys and `TOLERANCE` in floats."""
    if isinstance(expected, dict):
        assert expected.keys() - actual.keys() == set(), location
        for key in expected.keys() - MESSAGE_KEYS:
            assert_contains(actual[key], expected[key], f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, expected_item in enumerate(expected):
            assert_contains(actual[index], expected_item, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=TOLERANCE, abs=TOLERANCE), location
    else:
        assert actual == expected, location


def find_missing_attributes(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


def list_grouped_walks():
    return sorted(path.as_posix() for path in Path("extracted").rglob("[01].pkl.walk"))


def observe_gallery(filename, run_cli):
    return {
        "people": run_cli("people", filename, "--json").records,
        "walks": run_cli("walks", filename, "--json").records,
        "check": run_cli("check", filename, "--json").records,
        "identify": run_cli("identify", filename, "probes.walk", "--json").records,
        "verify": run_cli(
            "verify", "probes.walk", "--gallery", filename, "--name", "p1", "--walk", 1, "--json"
        ).records,
    }


def observe_model(run_cli):
    clips = [f"extracted/subjects/{name}.pkl.walk" for name in ("p0/0", "p0/1", "p1/0")]
    return {
        "verify": [run_cli("verify", clips[0], clip, "--model", "model.onnx", "--json").records for clip in clips[1:]],
        "evaluate": run_cli(
            "evaluate",
            "extracted",
            "--model",
            "model.onnx",
            "--method",
            "gei",
            "--enrolled",
            2,
            "--workers",
            1,
            "--json",
        ).records,
    }


def observe_walk_file(run_cli):
    walks = [
        {
            "number": walk.number,
            "mirrored": walk.mirrored,
            "shape": list(walk.silhouettes.shape),
            "foreground_pixel_counts": walk.silhouettes.sum(axis=(1, 2)).tolist(),
            "times_s": walk.times_s.tolist(),
            "box_xyxy": np.asarray(walk.box_xyxy).tolist(),
        }
        for walk in gaitprint.find_walks("probes.walk")
    ]
    return {"walks": walks, "inspect": run_cli("inspect", "probes.walk", "--json").records}


def observe_index(_run_cli):
    return [
        [Path(entry.source).as_posix(), entry.name, entry.condition, entry.view, dict(entry.labels), walk.frames]
        for entry, walk in gaitprint.open_data("extracted")
    ]


def observe_encoded_file(run_cli):
    return run_cli("evaluate", "extracted", "--signatures", "encoded.npz", "--json").records


def observe_groups(run_cli):
    table = Path("groups/groups.csv")
    table.write_text(table.read_text("utf-8-sig").replace("\n2,,", "\n2,ada,", 1), "utf-8-sig")
    enrolled = run_cli("enroll", "new.gait", "--groups", "groups", "--method", "gei", "--json").records
    return {"enroll": enrolled, "identify": run_cli("identify", "new.gait", "probes.walk", "--json").records}


OBSERVERS = {
    "stridenet.gait": partial(observe_gallery, "stridenet.gait"),
    "custom-model.gait": partial(observe_gallery, "custom-model.gait"),
    "geni.gait": partial(observe_gallery, "geni.gait"),
    "model.onnx": observe_model,
    "probes.walk": observe_walk_file,
    "extracted": observe_index,
    "encoded.npz": observe_encoded_file,
    "groups": observe_groups,
}


def list_flags(run_cli, *command):
    """Return the options in the --help output of `command`."""
    return sorted(set(re.findall(r"^ {2}(?:-\w, )?(--[a-z-]+)", run_cli(*command, "--help").stdout, re.MULTILINE)))


def fetch_openapi_schema(gallery_path):
    """Start `gaitprint serve` on a free loopback port, and return its OpenAPI schema."""
    command = [sys.executable, "-m", "gaitprint", "serve", gallery_path, "--port", "0"]
    with ThreadPoolExecutor(1) as executor, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            first_line = executor.submit(server.stdout.readline).result(SERVER_TIMEOUT_S)
            address, token = first_line.split()[-1].split("/?token=")
            headers = {"authorization": f"Bearer {token}"}
            response = httpx.get(f"{address}/openapi.json", headers=headers, timeout=SERVER_TIMEOUT_S, trust_env=False)
            return response.raise_for_status().json()
        finally:
            server.send_signal(signal.SIGINT)
            try:
                server.wait(SERVER_TIMEOUT_S)
            finally:
                server.kill()


def collect_field_names(node, components):
    """Return the property names in the OpenAPI fragment `node`, following its references into `components`."""
    if isinstance(node, list):
        return set().union(*(collect_field_names(item, components) for item in node))
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        return collect_field_names(components[node["$ref"].rpartition("/")[2]], components)
    return set(node.get("properties", ())) | collect_field_names(list(node.values()), components)


def list_routes(schema):
    """Map each 'METHOD path' in the OpenAPI `schema` to its operation ID, parameters and body fields."""
    components = schema["components"]["schemas"]
    return {
        f"{method.upper()} {path}": [
            f"id:{operation['operationId']}",
            *sorted(f"parameter:{parameter['name']}" for parameter in operation.get("parameters", ())),
            *sorted(f"field:{name}" for name in collect_field_names(operation, components)),
        ]
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    }


@pytest.fixture
def release_files(tmp_path, monkeypatch):
    """Change to a temporary copy of `RELEASE_DIRECTORY`, because opening a gallery may write to it."""
    monkeypatch.chdir(shutil.copytree(RELEASE_DIRECTORY, tmp_path / "release"))


@pytest.mark.slow
@pytest.mark.usefixtures("release_files")
@pytest.mark.parametrize("filename", OBSERVERS)
def test_stored_file_gives_released_results(run_cli, filename, monkeypatch):
    # The release had no margin for single walks. Without it, the stored statistics must give the release's thresholds.
    monkeypatch.setattr("gaitprint.scoring.model_prior._compute_scale_inflation", lambda *_: 1)
    assert_contains(OBSERVERS[filename](run_cli), load_json("expected.json")[filename], filename)


@pytest.mark.usefixtures("release_files")
def test_encode_writes_released_arrays(run_cli):
    run_cli("encode", *sorted(Path("extracted").rglob("*.walk")), "--model", "model.onnx", "--out", "new.npz")
    with np.load("new.npz") as actual, np.load("encoded.npz") as expected:
        for name in expected:
            assert actual[name].dtype == expected[name].dtype, name
            assert_contains(actual[name].tolist(), expected[name].tolist(), name)


@pytest.mark.usefixtures("release_files")
def test_group_resumes_from_released_directory(run_cli):
    def read_stored_files():
        # The cache is keyed by `FINDER_VERSION`, so it may be rebuilt.
        return Path("groups/groups.csv").read_bytes(), sorted(Path("groups/walks").iterdir())

    expected = read_stored_files()
    run_cli("group", *list_grouped_walks(), "--out", "groups", "--workers", 1)
    assert read_stored_files() == expected


@pytest.mark.usefixtures("release_files")
def test_evaluate_reads_provenance_of_released_model():
    notes = gaitprint.evaluate("extracted", model="model.onnx").notes
    assert any("trained on 1 of these 3" in note for note in notes)


@pytest.mark.parametrize("qualified_name", PARAMETERS)
def test_public_callable_accepts_released_keywords(qualified_name):
    module_name, _, attribute_path = qualified_name.rpartition(":")
    module = importlib.import_module(f"gaitprint.{module_name}") if module_name else gaitprint
    parameters = inspect.signature(reduce(getattr, attribute_path.split("."), module)).parameters
    keywords = {name for name, parameter in parameters.items() if parameter.kind != parameter.POSITIONAL_ONLY}
    assert set(PARAMETERS[qualified_name].split()) - keywords == set()


@pytest.mark.parametrize("class_name", ATTRIBUTES)
def test_public_class_has_released_attributes(class_name):
    public_class = getattr(gaitprint, class_name)
    attributes = {*dir(public_class), *(field.name for field in dataclasses.fields(public_class))}
    assert set(ATTRIBUTES[class_name].split()) - attributes == set()


@pytest.mark.usefixtures("release_files")
def test_return_values_have_released_attributes():
    with gaitprint.Gallery.open("geni.gait") as gallery:
        match = gallery.identify("probes.walk")[0]
        assert not find_missing_attributes(gallery.enroll("p1", match.walk, insist=True), "added repeated")
        assert not find_missing_attributes(gallery.check(), "tested correct look_alikes suspects")
    assert not find_missing_attributes(match.candidates[0], "name score walk_id")
    assert not find_missing_attributes(gaitprint.assess(match.walk), "usable faults")
    assert not find_missing_attributes(gaitprint.WalkFinder("camera", 25), "why_none")

    evaluation = gaitprint.evaluate("extracted", signatures="encoded.npz")
    assert not find_missing_attributes(evaluation, "rows markdown latex results notes errors")
    assert not find_missing_attributes(gaitprint.open_data("extracted"), "training gallery probes")

    group = gaitprint.group(list_grouped_walks(), cache="groups/cache")[0]
    assert not find_missing_attributes(group.visits[0], "source start_s end_s walks")
    assert not find_missing_attributes(group.walks[0], "source number track start_s end_s quality picture load")


@pytest.mark.parametrize("class_name", ["GaitprintError", "InputError", "GalleryError", "UsageError"])
def test_error_class_has_released_attributes(class_name):
    error = getattr(gaitprint, class_name)("source", "cause", "remedy")
    assert isinstance(error, gaitprint.GaitprintError)
    assert (error.source, error.fault, error.remedy) == ("source", "cause", "remedy")


def test_warnings_default_to_gaitprint_logger(caplog):
    gaitprint.Reading().note("clip.mp4", "message")
    assert [record.name for record in caplog.records] == ["gaitprint"]


def test_cli_has_released_commands_and_flags(run_cli):
    for command, flags in load_json("interface.json")["commands"].items():
        assert set(flags.split()) - set(list_flags(run_cli, *command.split()[1:])) == set(), command


@pytest.mark.slow
def test_server_has_released_routes(tmp_path):
    routes = list_routes(fetch_openapi_schema(tmp_path / "server.gait"))
    for route, names in load_json("interface.json")["routes"].items():
        assert set(names.split()) - set(routes.get(route, ())) == set(), route
