"""The data figures of the reproduced papers, redrawn from the user's datasets and model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.loading import load_entries, resolve_read_options
from gaitprint.datasets.protocol import Selection
from gaitprint.evaluation.reproduction import Reproduction
from gaitprint.features.flow import PAPER_FLOW_SIZE
from gaitprint.methods import CLASSICAL_METHODS
from gaitprint.methods.base import Method
from gaitprint.methods.published.flow_cnn import compute_walk_flow
from gaitprint.preprocessing.options import Reading
from gaitprint.reports.html import encode_png
from gaitprint.reports.method_templates import get_template_view
from gaitprint.reports.walks import render_central_cuboid, render_filters, upscale_image
from gaitprint.utils.onnx_model import read_weights
from gaitprint.utils.parallel import Workers

_NORMAL = "normal"
_CONDITION_PATTERNS = {
    _NORMAL: ["nm*", "fn*", "n[0-9][0-9]", "014", "GAR", "normal*"],
    "bag": ["bg*", "fb*", "b[0-9][0-9]", "008..011", "GAR-BF", "bag*"],
    "coat": ["cl-*", "006..007", "coat*"],
}
"""The names of each condition in CASIA-B, CASIA-C, TUM-GAID, SOTON small, USF and users' manifests."""
_SIDE_VIEWS = ["090", "a"]
_MAX_TRIED_SUBJECTS = 5
_UPSCALE_FACTOR = 3
_SILHOUETTE_COUNT = 7
_SILHOUETTE_STRIDE = 2
_COMPARED_METHODS = {"geni": "GEnI", "msi": "MSI", "gei": "GEI", "svb-frieze": "SVB frieze pattern"}


@dataclass(frozen=True)
class Panel:
    caption: str
    png: bytes


@dataclass(frozen=True)
class PaperFigure:
    """A figure of a paper, with its `number` there. `rows` is empty if it cannot be drawn, and `caption` says why."""

    number: int
    title: str
    caption: str
    rows: list[list[Panel]]


@dataclass(frozen=True)
class _Example:
    """The walks of one subject by condition. The first is the reference for the others."""

    label: str
    walks: Mapping[str, Walk]

    @property
    def reference_walk(self) -> Walk:
        return next(iter(self.walks.values()))


def draw_paper_figures(reproduction: Reproduction, read_options: Reading) -> list[PaperFigure]:
    """Return the figures of `reproduction.paper`, with one example subject from each of its datasets."""
    if reproduction.paper.learned_method:
        read_options = replace(read_options, flow_size=PAPER_FLOW_SIZE)
    examples = [example for dataset in reproduction.datasets if (example := _load_example(dataset, read_options))]
    return list(_FIGURE_RENDERERS[reproduction.paper.name](examples, reproduction.learned_method))


def _load_example(dataset: Dataset, read_options: Reading) -> _Example | None:
    """Return the side-view walks of the first readable subject among those with the most conditions, or None."""
    entries = Selection(view=_SIDE_VIEWS).select_entries(dataset.entries) or dataset.entries
    entries_by_subject: dict[str, dict[str, Entry]] = {}
    for condition, patterns in _CONDITION_PATTERNS.items():
        for entry in Selection(condition=patterns).select_entries(entries):
            entries_by_subject.setdefault(entry.name, {}).setdefault(condition, entry)
    for entry in entries:
        entries_by_subject.setdefault(entry.name, {entry.condition or "walk": entry})
    subject_ids = sorted(entries_by_subject, key=lambda subject_id: -len(entries_by_subject[subject_id]))
    read_options = resolve_read_options(dataset, read_options)
    for subject_id in subject_ids[:_MAX_TRIED_SUBJECTS]:
        conditions = {entry: condition for condition, entry in entries_by_subject[subject_id].items()}
        # `replace` serves as an identity function.
        loaded_entries = load_entries(list(conditions), replace, read_options, Workers())
        walks = {
            conditions[loaded.entry]: loaded.select_scored_results(dataset)[0]
            for loaded in loaded_entries
            if loaded.results
        }
        if walks:
            return _Example(f"Subject {subject_id} ({dataset.layout} layout)", walks)
    return None


def _make_panel(caption: str, image: np.ndarray) -> Panel:
    """Return a panel of `image`, in [0, 1], drawn white on black as in the paper."""
    return Panel(caption, encode_png(upscale_image(255 * image, _UPSCALE_FACTOR)))


def _compute_template(method_name: str, walk: Walk) -> np.ndarray:
    method = CLASSICAL_METHODS[method_name]
    return get_template_view(method).compute_image(method, walk)


def _draw_condition_panels(method_name: str, example: _Example) -> Iterator[Panel]:
    """Yield the template of each walk of `example`; after the first, also its difference from the first."""
    title = _COMPARED_METHODS[method_name]
    reference = _compute_template(method_name, example.reference_walk)
    for condition, walk in example.walks.items():
        template = _compute_template(method_name, walk)
        yield _make_panel(f"{title}, {condition}", template)
        if walk is not example.reference_walk:
            yield _make_panel("difference", np.abs(template - reference))


def _draw_bashir_figures(examples: Sequence[_Example], _: Method | None) -> Iterator[PaperFigure]:
    for example in examples:
        silhouettes = example.reference_walk.silhouettes[::_SILHOUETTE_STRIDE][:_SILHOUETTE_COUNT]
        silhouette_panel = _make_panel("every second frame", np.hstack(list(silhouettes.astype(np.float32))))
        yield PaperFigure(1, "Normalized silhouettes", f"{example.label}.", [[silhouette_panel]])
        entropy_panels = [
            _make_panel(condition, _compute_template("geni", walk)) for condition, walk in example.walks.items()
        ]
        caption = f"{example.label}. Moving parts are bright, and static parts are dark."
        if missing := [condition for condition in _CONDITION_PATTERNS if condition not in example.walks]:
            caption += f" No clip is labeled as: {', '.join(missing)}."
        yield PaperFigure(2, "Gait Entropy Images", caption, [entropy_panels])
        rows = [
            [
                _make_panel(title, _compute_template(method_name, example.reference_walk))
                for method_name, title in _COMPARED_METHODS.items()
            ]
        ]
        caption = f"{example.label}. The first row shows four representations of one walk."
        if len(example.walks) > 1:
            rows += [list(_draw_condition_panels(method_name, example)) for method_name in ("geni", "gei")]
            caption += " The others show each condition, and its absolute difference from the first."
        yield PaperFigure(3, "GEnI and other representations", caption, rows)


def _draw_castro_figures(examples: Sequence[_Example], method: Method | None) -> Iterator[PaperFigure]:
    color_legend = "Positive values are pink, and negative values blue."
    for example in examples:
        walk = example.reference_walk
        has_video_flow = walk.flow is not None and walk.flow.shape[1] == PAPER_FLOW_SIZE
        from_video = has_video_flow and (method is None or method.flow_size > 0)
        cuboid = render_central_cuboid(compute_walk_flow(walk, from_video))
        caption = f"{example.label}, with flow from {'video' if from_video else 'silhouettes'}. {color_legend}"
        panel = Panel("frames 1, 7, 13, 19 and 25 of a cuboid: x flow above, y flow below", encode_png(cuboid))
        yield PaperFigure(3, "Input data", caption, [[panel]])
    if method and method.network:
        kernels = read_weights(method.network)["conv1.weight"]
        caption = f"{len(kernels)} filters, one per row: x flow on the left, y flow on the right, one column per frame"
        panel = Panel(caption, encode_png(render_filters(kernels)))
        yield PaperFigure(6, "First-layer filters", color_legend, [[panel]])
    else:
        yield PaperFigure(6, "First-layer filters", "Requires --model.", [])


_FIGURE_RENDERERS: dict[str, Callable[[Sequence[_Example], Method | None], Iterator[PaperFigure]]] = {
    "bashir-2009": _draw_bashir_figures,
    "castro-2016": _draw_castro_figures,
}
