"""Reproduction of a paper's tables on the datasets that the user has."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from statistics import fmean
from typing import Any

from gaitprint.datasets.entries import Dataset
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.protocol import Protocol, load_protocol
from gaitprint.errors import InputError, UsageError
from gaitprint.evaluation.estimates import Estimate, estimate_accuracy, estimate_rank_rate, estimate_recall
from gaitprint.evaluation.papers import MEAN_PROBE, Paper, PaperTable, TableRow
from gaitprint.evaluation.results import AttributeResult, ProbeResult
from gaitprint.evaluation.runner import evaluate
from gaitprint.features.flow import PAPER_FLOW_SIZE
from gaitprint.methods import CLASSICAL_METHODS, get_flow_size, load_method
from gaitprint.methods.base import Method
from gaitprint.preprocessing.options import Reading
from gaitprint.utils.files import StrPath
from gaitprint.utils.parallel import Workers

_MAX_RANK_BY_METRIC = {"rank1": 1, "rank5": 5}
_PRIMARY_METRICS = ("rank1", "accuracy")
"""The metrics whose published values are in the protocol file."""
_MISSING_MODEL_REASON = "requires --model"

_ResultsByProbe = Mapping[str, ProbeResult | AttributeResult]


@dataclass(frozen=True)
class Cell:
    """Our `estimate` of one `metric` on one `probe` set, and the `published` value in percent."""

    probe: str
    metric: str
    estimate: Estimate | None
    published: float | None

    @property
    def is_outside_interval(self) -> bool:
        """Whether `published` is outside the interval of `estimate`."""
        if self.estimate is None or self.published is None:
            return False
        return not self.estimate.low <= self.published <= self.estimate.high


@dataclass(frozen=True)
class ReproducedRow:
    """The `cells` of one method. If it was not run, `reason` gives the cause."""

    definition: TableRow
    cells: list[Cell]
    reason: str | None


@dataclass(frozen=True)
class ReproducedTable:
    """The `rows` of one table. If no dataset allows it, `reason` names the required data."""

    definition: PaperTable
    rows: list[ReproducedRow]
    reason: str | None
    notes: list[str]

    @property
    def probe_counts(self) -> dict[str, int]:
        """The number of probes in each scored probe set, by column label."""
        labels, metric = self.definition.probes, self.definition.metrics[0]
        cells = (cell for row in self.rows for cell in row.cells if cell.probe in labels and cell.metric == metric)
        return {labels[cell.probe]: cell.estimate.count for cell in cells if cell.estimate}


@dataclass(frozen=True)
class Reproduction:
    """The return value of `reproduce_paper`.

    Attributes:
        learned_method: the paper's trained method, or None if it has none or no model is available.
        missing_model_message: how to train the model, if the paper needs one and none is available.
        errors: one message per unreadable clip or failed evaluation.
    """

    paper: Paper
    datasets: list[Dataset]
    tables: list[ReproducedTable]
    learned_method: Method | None
    missing_model_message: str | None
    errors: list[str]

    def iterate_records(self) -> Iterator[dict[str, Any]]:
        """Yield each cell of `tables` under the public JSON keys."""
        empty_estimate = dict.fromkeys(estimate_field.name for estimate_field in fields(Estimate))
        for table in self.tables:
            for row in table.rows:
                for cell in row.cells:
                    yield {
                        "paper": self.paper.name,
                        "table": table.definition.number,
                        "protocol": table.definition.protocol,
                        "row": row.definition.label,
                        "method": row.definition.spec,
                        "probe": cell.probe,
                        "metric": cell.metric,
                        **(asdict(cell.estimate) if cell.estimate else empty_estimate),
                        "published": cell.published,
                        "reason": None if cell.estimate else table.reason or row.reason or "has no probes",
                    }


@dataclass
class _ProtocolRun:
    """The outcome of all methods under one protocol. `results` and `reasons` are keyed by method spec."""

    protocol: Protocol
    missing_data_reason: str | None = None
    results: dict[str | None, _ResultsByProbe] = field(default_factory=dict)
    reasons: dict[str | None, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def reproduce_paper(
    paper: Paper, dataset_paths: Sequence[StrPath], model: StrPath | None, read_options: Reading, workers: Workers
) -> Reproduction:
    """Compute each table of `paper` on the first of `dataset_paths` to which its protocol applies.

    Tables that share a protocol share its evaluation.
    """
    learned_method = _load_learned_method(paper, model, read_options.device)
    datasets = {path: open_dataset(path, encoding=read_options.encoding) for path in dataset_paths}
    runs: dict[str, _ProtocolRun] = {}
    for table in paper.tables:
        if table.protocol in runs:
            continue
        run = runs[table.protocol] = _ProtocolRun(load_protocol(table.protocol, next(iter(datasets.values()))))
        path, run.missing_data_reason = _select_dataset(table, run.protocol, datasets)
        rows = [row for other in paper.tables if other.protocol == table.protocol for row in other.rows]
        specs = list(dict.fromkeys(row.spec for row in rows if row.spec))
        if learned_method is None:
            run.reasons |= {spec: _MISSING_MODEL_REASON for spec in specs if _is_learned(spec)}
        if path is not None:
            runnable_specs = [spec for spec in specs if spec not in run.reasons]
            # One pass over the clips yields one flow size. Methods that need no flow share the paper's pass.
            for spec_group in _group_specs(runnable_specs, lambda spec: get_flow_size(spec) or PAPER_FLOW_SIZE):
                _evaluate_specs(run, path, spec_group, model, read_options, workers)
    return Reproduction(
        paper,
        list(datasets.values()),
        [_build_table(table, runs[table.protocol]) for table in paper.tables],
        learned_method,
        _format_missing_model_message(paper) if paper.learned_method and not learned_method else None,
        list(dict.fromkeys(error for run in runs.values() for error in run.errors)),
    )


def _load_learned_method(paper: Paper, model: StrPath | None, device: str) -> Method | None:
    """Return `paper.learned_method` with `model`, or None without one: no bundled model has the paper's layers."""
    if paper.learned_method is None:
        if model:
            raise UsageError("--model", f"is not used by {paper.name}, whose methods have no model", "omit --model")
        return None
    if not model:
        return None
    method = load_method(model=model, device=device)
    if method.name != paper.learned_method:
        remedy = f"pass a model written by gaitprint train --method {paper.learned_method}"
        raise UsageError(model, f"is a {method.name} model, but {paper.name} uses {paper.learned_method}", remedy)
    return method


def _format_missing_model_message(paper: Paper) -> str:
    options = f"--method {paper.learned_method} --protocol {paper.tables[0].protocol} --preset full --schedule paper"
    return (
        f"the CNN rows require a model: run gaitprint train DATA {options} --out flow.onnx, then pass --model flow.onnx"
    )


def _is_learned(spec: str) -> bool:
    return spec.partition(":")[0] not in CLASSICAL_METHODS


def _select_dataset(
    table: PaperTable, protocol: Protocol, datasets: Mapping[StrPath, Dataset]
) -> tuple[StrPath | None, str | None]:
    """Return (the key of the first of `datasets` that allows `table`, None), or else (None, the reason)."""
    reason = f"requires {table.required_data}"
    for path, dataset in datasets.items():
        has_label = not protocol.label or any(protocol.label in entry.labels for entry in dataset.entries)
        if dataset.layout not in table.layouts or not has_label:
            continue
        try:
            protocol.split_dataset(dataset)
        except InputError as error:
            if dataset.layout != "manifest":  # A manifest may list any dataset.
                reason = f"requires {table.required_data}: {error.source} {error.fault}"
        else:
            return path, None
    return None, reason


def _group_specs(specs: Iterable[str], get_key: Callable[[str], Hashable]) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for spec in specs:
        groups.setdefault(get_key(spec), []).append(spec)
    return list(groups.values())


def _evaluate_specs(
    run: _ProtocolRun, path: StrPath, specs: list[str], model: StrPath | None, read_options: Reading, workers: Workers
) -> None:
    """Evaluate `specs` on the dataset at `path`, and add the results or the failure to `run`."""
    used_model = model if any(map(_is_learned, specs)) else None
    try:
        evaluation = evaluate(path, run.protocol.name, specs, model=used_model, reading=read_options, workers=workers)
    except InputError as error:
        # The input may lack only the flow that some of `specs` require, so retry each type of input separately.
        spec_groups = _group_specs(specs, lambda spec: (_is_learned(spec), get_flow_size(spec)))
        if len(spec_groups) == 1:
            run.errors.append(str(error))
            run.reasons |= dict.fromkeys(specs, error.fault)
        else:
            for spec_group in spec_groups:
                _evaluate_specs(run, path, spec_group, model, read_options, workers)
        return
    run.notes += [note for note in evaluation.notes if note not in run.notes]
    run.errors += evaluation.errors
    for spec in specs:
        run.results[spec] = {result.probe: result for result in evaluation.results if result.method == spec}


def _build_table(table: PaperTable, run: _ProtocolRun) -> ReproducedTable:
    rows = []
    for row in table.rows:
        cells = [
            Cell(
                probe,
                metric,
                _estimate_cell(table, run.results.get(row.spec, {}), probe, metric),
                _get_published_value(table, row, run.protocol, probe, metric),
            )
            for probe in table.column_labels
            for metric in table.metrics
        ]
        rows.append(ReproducedRow(row, cells, run.reasons.get(row.spec) if row.spec else "is not implemented"))
    return ReproducedTable(table, rows, run.missing_data_reason, run.notes)


def _estimate_cell(table: PaperTable, results: _ResultsByProbe, probe: str, metric: str) -> Estimate | None:
    """Return `metric` on `probe`, or None if `results` lack a probe set that it needs."""
    selected = [results.get(name) for name in (table.probes if probe == MEAN_PROBE else [probe])]
    if isinstance(selected[0], AttributeResult):
        return estimate_accuracy(selected[0]) if metric == "accuracy" else estimate_recall(selected[0], metric)
    probe_results = [result for result in selected if isinstance(result, ProbeResult)]
    if len(probe_results) < len(selected):
        return None
    return estimate_rank_rate(probe_results, _MAX_RANK_BY_METRIC[metric])


def _get_published_value(table: PaperTable, row: TableRow, protocol: Protocol, probe: str, metric: str) -> float | None:
    if metric in _PRIMARY_METRICS:
        values = protocol.published.get(row.published_key, {})
    else:
        values = dict(zip(table.probes, row.published.get(metric, ()), strict=False))
    if probe == MEAN_PROBE and values:
        return round(fmean(values.values()), 1)
    return values.get(probe)
