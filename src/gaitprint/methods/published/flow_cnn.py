"""The optical-flow network of Castro, Marín-Jiménez, Guil and Pérez de la Blanca 2016."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import UsageError
from gaitprint.features.body_flow import extract_cuboids, get_body_flow, select_cuboid_frames
from gaitprint.features.flow import (
    CUBOID_AUGMENTATIONS,
    PAPER_FLOW_SIZE,
    WalkFlow,
    compute_silhouette_flow,
    get_video_flow,
)
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import (
    DEFAULT_CLASSIFIERS,
    Classifier,
    Descriptors,
    GalleryFeatures,
    Scorer,
    average_descriptors,
    make_classifiers,
)
from gaitprint.utils.linalg import l2_normalize
from gaitprint.utils.onnx_model import OnnxModel

BODY_FLOW = "body"
"""The metadata value "flow" of a model that reads `Walk.body_flow`. The others are "video" and "silhouettes"."""
_BATCH_SIZE = 16


def compute_walk_flow(walk: Walk, from_video: bool) -> WalkFlow:
    """Return the optical flow of `walk` at the paper's size: from video if `from_video`, otherwise from silhouettes."""
    if from_video:
        return get_video_flow(walk, PAPER_FLOW_SIZE)
    return compute_silhouette_flow(walk, PAPER_FLOW_SIZE, smooth=True)


def compute_network_flow(network: OnnxModel, walk: Walk) -> WalkFlow:
    """Return the optical flow of `walk` that `network` reads."""
    if is_body_flow_model(network):
        flow = get_body_flow(walk)
        return WalkFlow(flow, np.zeros(len(flow)), fixed_cuboids=False)
    return compute_walk_flow(walk, from_video=_get_flow_size(network) > 0)


def is_body_flow_model(network: OnnxModel | None) -> bool:
    return network is not None and network.metadata.get("flow") == BODY_FLOW


def make_method(network: OnnxModel) -> Method:
    """Return the flow-cnn method for `network`, with one descriptor per cuboid, or per walk for body flow."""
    if is_body_flow_model(network):
        # Real walks share a large component of these embeddings, which the SVM discounts and the cosine does not.
        classifiers = {"svm-paper": DEFAULT_CLASSIFIERS["svm-paper"]} | DEFAULT_CLASSIFIERS
        return Method("flow-cnn", partial(_describe_body_flow, network), classifiers, PAPER_FLOW_SIZE, network=network)
    extractor = _make_extractor(network, augmentation_count=1)
    return Method("flow-cnn", extractor, make_classifiers("svm", vote=True), _get_flow_size(network), network=network)


def make_paper_method(network: OnnxModel) -> Method:
    """Return the published variant for `network`: no whitening, and gallery cuboids shifted eight ways and mirrored."""
    if is_body_flow_model(network):
        cause = "requires a network of the paper's architecture"
        raise UsageError("flow-cnn-paper", cause, "run gaitprint train DATA --method flow-cnn, and pass --model")
    generic = make_classifiers("svm", vote=True)
    classifiers = {
        name: partial(_fit_unaugmented_probe_scorer, generic.get(f"{name}-paper", classifier))
        for name, classifier in generic.items()
        if not name.endswith("-paper")
    }
    extractor = _make_extractor(network, len(CUBOID_AUGMENTATIONS))
    return Method("flow-cnn-paper", extractor, classifiers, _get_flow_size(network), _average_unaugmented, network)


def _describe_body_flow(network: OnnxModel, walk: Walk) -> Descriptors:
    flow = get_body_flow(walk)
    frame_indices = select_cuboid_frames(flow)
    batches = np.split(frame_indices, range(_BATCH_SIZE, len(frame_indices), _BATCH_SIZE))
    embeddings = np.concatenate([network(extract_cuboids(flow, batch)) for batch in batches])
    return l2_normalize(embeddings.mean(axis=0, keepdims=True))


def _get_flow_size(network: OnnxModel) -> int:
    """Return the flow size to extract from video, or 0 if `network` was trained on flow from silhouettes."""
    return PAPER_FLOW_SIZE if network.metadata.get("flow") == "video" else 0


def _make_extractor(network: OnnxModel, augmentation_count: int) -> Callable[[Walk], Descriptors]:
    """Return an extractor that runs `network` on the first `augmentation_count` augmentations of each cuboid."""

    def extract_descriptors(walk: Walk) -> Descriptors:
        flow = compute_network_flow(network, walk)
        cuboids = (
            flow.extract_cuboid(start, *augmentation)
            for start in flow.cuboid_starts
            for augmentation in CUBOID_AUGMENTATIONS[:augmentation_count]
        )
        return np.concatenate([network(np.stack(batch)) for batch in batched(cuboids, _BATCH_SIZE, strict=False)])

    return extract_descriptors


def _select_unaugmented(descriptors: Descriptors) -> Descriptors:
    return descriptors[:: len(CUBOID_AUGMENTATIONS)]


def _average_unaugmented(descriptors: Descriptors) -> np.ndarray:
    return average_descriptors(_select_unaugmented(descriptors))


def _fit_unaugmented_probe_scorer(classifier: Classifier, gallery: GalleryFeatures) -> Scorer:
    """Fit `classifier` on the augmented `gallery`, and return a scorer that uses only unaugmented probe cuboids."""
    scorer = classifier(gallery)

    def score_probes(probes: Sequence[Descriptors]) -> np.ndarray:
        return scorer([_select_unaugmented(descriptors) for descriptors in probes])

    return score_probes
