"""Lookup of a matcher configuration in a protocol's table of published results."""

from collections.abc import Collection

from gaitprint.methods.matcher import MatcherConfig

_PAPER_SUFFIX = "-paper"
_CLASSIFIER_ALIASES = {"nn": "nn128"}


def find_published_key(config: MatcherConfig, published_keys: Collection[str]) -> str | None:
    """Return the item of `published_keys` that `config` is compared with, or None.

    An exact name takes precedence. Otherwise a method or classifier with the suffix '-paper' takes the key of its
    default variant: 'geni:cda-paper' is compared with 'geni'.
    """
    method = config.methods[0]
    keys = [config.name]
    if len(config.methods) == 1:
        method_name = method.name.removesuffix(_PAPER_SUFFIX)
        classifier = config.classifiers[0].removesuffix(_PAPER_SUFFIX)
        keys.append(f"{method_name}:{_CLASSIFIER_ALIASES.get(classifier, classifier)}")
        if classifier == method.default_classifier:
            keys.append(method_name)
    return next((key for key in keys if key in published_keys), None)
