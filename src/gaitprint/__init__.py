"""Gait recognition. Public names are imported lazily on first access, which keeps `import gaitprint` fast."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gaitprint.utils.lazy_imports import import_submodule

if TYPE_CHECKING:
    from gaitprint.clustering.groups import Group, Grouping, group
    from gaitprint.clustering.retrieval import Found, find
    from gaitprint.core.walk import Walk
    from gaitprint.datasets.view import open_data
    from gaitprint.errors import GaitprintError, GalleryError, InputError, UsageError
    from gaitprint.evaluation.runner import evaluate
    from gaitprint.gallery.embeddings import compare_embeddings
    from gaitprint.gallery.gallery import Gallery
    from gaitprint.gallery.stream import Identity, StreamRecognizer
    from gaitprint.gallery.verification import verify
    from gaitprint.methods import load_method
    from gaitprint.methods.base import Method
    from gaitprint.preprocessing.options import Reading
    from gaitprint.preprocessing.pipeline import find_walks
    from gaitprint.preprocessing.quality import assess
    from gaitprint.preprocessing.tracking.detections_input import Detections
    from gaitprint.preprocessing.walk_finder import WalkFinder
    from gaitprint.scoring.results import Match, Verdict
    from gaitprint.utils.parallel import Workers

# Disable ONNX Runtime telemetry. The variable is read only once, when onnxruntime is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.3.0"
__all__ = [
    "Detections",
    "Found",
    "GaitprintError",
    "Gallery",
    "GalleryError",
    "Group",
    "Grouping",
    "Identity",
    "InputError",
    "Match",
    "Method",
    "Reading",
    "StreamRecognizer",
    "UsageError",
    "Verdict",
    "Walk",
    "WalkFinder",
    "Workers",
    "assess",
    "compare_embeddings",
    "evaluate",
    "find",
    "find_walks",
    "group",
    "load_method",
    "open_data",
    "verify",
]  # fmt: skip

_EXPORTS_BY_MODULE = {
    "errors": ("GaitprintError", "GalleryError", "InputError", "UsageError"),
    "evaluation.runner": ("evaluate",),
    "gallery.gallery": ("Gallery",),
    "gallery.embeddings": ("compare_embeddings",),
    "gallery.stream": ("Identity", "StreamRecognizer"),
    "gallery.verification": ("verify",),
    "clustering.retrieval": ("Found", "find"),
    "clustering.groups": ("Group", "Grouping", "group"),
    "scoring.results": ("Match", "Verdict"),
    "methods": ("load_method",),
    "methods.base": ("Method",),
    "datasets.view": ("open_data",),
    "utils.parallel": ("Workers",),
    "core.walk": ("Walk",),
    "preprocessing.pipeline": ("find_walks",),
    "preprocessing.options": ("Reading",),
    "preprocessing.walk_finder": ("WalkFinder",),
    "preprocessing.tracking.detections_input": ("Detections",),
    "preprocessing.quality": ("assess",),
}


def __getattr__(name: str) -> Any:
    for module_name, exported_names in _EXPORTS_BY_MODULE.items():
        if name in exported_names:
            return getattr(import_module(f"gaitprint.{module_name}"), name)
    return import_submodule(__name__, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
