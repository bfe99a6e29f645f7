"""Evaluation of methods under a protocol, and the metrics of their scores."""

from functools import partial

from gaitprint.utils.lazy_imports import import_submodule

__getattr__ = partial(import_submodule, __name__)
