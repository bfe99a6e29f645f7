"""Registry of the recognition methods, and functions that load them by name."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.features.flow import PAPER_FLOW_SIZE
from gaitprint.methods import custom, stridenet
from gaitprint.methods.base import Method
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.methods.published import (
    flow_cnn,
    frieze,
    gei,
    geni,
    gvi,
    hmm,
    msct_sst,
    msi,
    pfm,
    rsm,
    sarkar,
    sdl,
    seim,
    svb_frieze,
    svim,
)
from gaitprint.utils.files import StrPath
from gaitprint.utils.onnx_model import BUNDLED_CHOICES, GENERIC_ONNX_METHOD, SYNTHETIC, OnnxModel, load_bundled_model

MethodSpec = str | Method | Callable[[Walk], Any]
"""A string in the syntax of `load_matcher_config`, a `Method`, or a function that maps a walk to a vector."""

DEFAULT_METHOD = "stridenet"
_CLASSICAL_MODULES = geni, gei, msi, frieze, svb_frieze, sarkar, msct_sst, hmm, gvi, seim, svim, rsm, sdl, pfm
CLASSICAL_METHODS = {
    method.name: method for method in (*(module.METHOD for module in _CLASSICAL_MODULES), pfm.CUBOID_METHOD)
}
LEARNED_METHODS: dict[str, Callable[[OnnxModel], Method]] = {
    "stridenet": stridenet.make_method,
    "flow-cnn": flow_cnn.make_method,
    GENERIC_ONNX_METHOD: custom.make_onnx_method,
}
_BUNDLED_METHODS = (DEFAULT_METHOD, "flow-cnn")
_METHOD_VARIANTS = {"flow-cnn-paper": ("flow-cnn", flow_cnn.make_paper_method)}
"""Methods that run another method's model: name -> (the model's method, factory)."""
_METHOD_NAMES = (*LEARNED_METHODS, *_METHOD_VARIANTS, *CLASSICAL_METHODS)
_FLOW_SIZES = {
    "flow-cnn": PAPER_FLOW_SIZE,
    "flow-cnn-paper": PAPER_FLOW_SIZE,
    **{name: method.flow_size for name, method in CLASSICAL_METHODS.items()},
}


def load_model(path: StrPath, method: str = DEFAULT_METHOD, device: str = "cpu") -> OnnxModel:
    """Load the model file at `path`, or a bundled model of `method` if `path` is 'shipped' or 'synthetic'."""
    if path in BUNDLED_CHOICES:
        return load_bundled_model(method, device=device, synthetic=path == SYNTHETIC)
    return OnnxModel.load(path, device=device)


def load_method(
    name: MethodSpec | None = None, model: StrPath | OnnxModel | None = None, device: str = "cpu"
) -> Method:
    """Load the method called `name`, or the one in the metadata of `model`, or the default if both are None."""
    config = load_matcher_config(name, model, device=device)
    if len(config.methods) > 1:
        cause = f"is a score fusion of {len(config.methods)} methods and has no single embedding"
        raise UsageError(config.name, cause, "specify one method")
    return config.methods[0]


def load_matcher_config(
    spec: MethodSpec | None = None,
    model: StrPath | OnnxModel | None = None,
    classifier: str | None = None,
    device: str = "cpu",
    synthetic: bool = False,
) -> MatcherConfig:
    """Resolve `spec` to methods and their classifiers.

    Args:
        spec: 'METHOD', 'METHOD:CLASSIFIER', several of those joined by '+', or a custom method.
        model: used by the method in `spec` that it was trained for.
        classifier: used by each method for which `spec` names no classifier.
        synthetic: whether the other methods use the bundled models that were trained on no real person. A `model` of
            'synthetic' implies it.
    """
    if model in BUNDLED_CHOICES:
        model, synthetic = None, model == SYNTHETIC
    if spec is not None and not isinstance(spec, str):
        if model is not None:
            raise UsageError("model", "cannot be combined with a custom method", "pass either model or method")
        return replace(_make_config_from_object(spec, classifier, _METHOD_NAMES), synthetic=synthetic)
    network = model if model is None or isinstance(model, OnnxModel) else load_model(model, device=device)
    if network and network.method not in LEARNED_METHODS:
        cause = f"is not a gait model: its method is '{network.method}', expected one of {', '.join(LEARNED_METHODS)}"
        raise InputError(network.source, cause, "pass a gait model written by gaitprint train")
    spec = spec or (network.method if network else DEFAULT_METHOD)
    methods, classifiers = [], []
    for method_name, term_classifier in _parse_terms(spec):
        method = _resolve_method(method_name, network, device, synthetic)
        methods.append(method)
        classifiers.append(term_classifier or classifier or method.default_classifier)
    if network and not any(method.network is network for method in methods):
        raise UsageError(network.source, f"is a {network.method} model, but --method is {spec}", "omit --method")
    _validate_flow_sizes(spec, {method.flow_size for method in methods})
    return MatcherConfig(tuple(methods), tuple(classifiers), synthetic)


def _parse_terms(spec: str) -> Iterator[tuple[str, str]]:
    """Yield the method name and the classifier name, which may be empty, of each term of the fusion `spec`."""
    for term in spec.lower().split("+"):
        method_name, _, classifier = term.strip().partition(":")
        if method_name not in _METHOD_NAMES:
            raise UsageError(method_name, "is not a method name", f"use one of {', '.join(_METHOD_NAMES)}")
        yield method_name, classifier


def _validate_flow_sizes(spec: str, flow_sizes: set[int]) -> None:
    if len(required_sizes := flow_sizes - {0}) > 1:
        cause = f"requires optical flow of sizes {sorted(required_sizes)}, but only one size is supported"
        raise UsageError(spec, cause, "use pfm-cuboid instead of pfm")


def get_flow_size(specs: str | None) -> int:
    """Return the optical flow size in pixels that the comma-separated `specs` need from video, or 0.

    No trained model is required.
    """
    if not specs:
        return 0
    flow_sizes = {_FLOW_SIZES.get(name, 0) for spec in specs.split(",") for name, _ in _parse_terms(spec)}
    _validate_flow_sizes(specs, flow_sizes)
    return max(flow_sizes)


def load_matcher_configs(
    specs: Sequence[MethodSpec], model: StrPath | None, classifier: str | None, device: str
) -> list[MatcherConfig]:
    """Return the distinct configurations that `specs` resolve to.

    `model` is passed to the specs that name its method. If none does, a configuration for `model` is appended.
    """
    network = None if model is None or model in BUNDLED_CHOICES else load_model(model, device=device)
    synthetic = model == SYNTHETIC
    configs: list[MatcherConfig] = []
    for spec in dict.fromkeys(specs):
        if isinstance(spec, str):
            spec_network = network if network and network.method in spec.lower() else None
            configs.append(load_matcher_config(spec, spec_network, classifier, device, synthetic))
        else:
            reserved_names = [*_METHOD_NAMES, *(config.methods[0].name for config in configs)]
            configs.append(_make_config_from_object(spec, classifier, reserved_names))
    used_networks = [method.network for config in configs for method in config.methods if method.network]
    is_model_used = network in used_networks if network else bool(used_networks)
    if not configs or (model and not is_model_used):
        configs.append(load_matcher_config(None, network, classifier, device, synthetic))
    # Different specs, such as 'geni' and 'geni:cda', can resolve to the same configuration.
    return list({config.name: config for config in configs}.values())


def _make_config_from_object(
    spec: Method | Callable[[Walk], Any], classifier: str | None, reserved_names: Collection[str]
) -> MatcherConfig:
    """Return a configuration for `spec`, wrapped as a custom method unless it is a built-in `Method`."""
    if not isinstance(spec, Method) and not callable(spec):
        remedy = "pass a method name, a Method, or a function that maps a walk to a vector"
        raise UsageError(type(spec).__name__, "is not a method", remedy)
    if isinstance(spec, Method) and (spec in CLASSICAL_METHODS.values() or spec.network):
        method = spec
    else:
        method = custom.make_custom_method(spec, reserved_names)
    return MatcherConfig((method,), (classifier or method.default_classifier,))


def _resolve_method(name: str, network: OnnxModel | None, device: str, synthetic: bool) -> Method:
    """Return the built-in method called `name`, using `network` if it was trained for that method."""
    if name in CLASSICAL_METHODS:
        return CLASSICAL_METHODS[name]
    model_method, factory = _METHOD_VARIANTS.get(name) or (name, LEARNED_METHODS[name])
    if network and network.method == model_method:
        return factory(network)
    if name in _BUNDLED_METHODS:
        return factory(load_bundled_model(name, device=device, synthetic=synthetic))
    if name == GENERIC_ONNX_METHOD:
        raise UsageError(name, "requires a model file", "pass --model FILE.onnx")
    remedy = f"run gaitprint train DATA --method {model_method} --out flow.onnx, then pass --model flow.onnx"
    raise UsageError(name, "requires a trained model", remedy)
