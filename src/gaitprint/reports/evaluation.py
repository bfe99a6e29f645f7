"""Export of evaluation results: HTML report, CSV, Markdown and LaTeX tables, and raw scores."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from gaitprint.evaluation import metrics
from gaitprint.evaluation.identification import ScoreSink
from gaitprint.evaluation.results import FAILED_RANK, AttributeResult, Evaluation, ProbeResult
from gaitprint.evaluation.tables import is_significant
from gaitprint.media.overwrite_policy import PRINTED_TABLE_MARKER
from gaitprint.reports.html import create_plot, encode_figure_png, encode_png, write_page
from gaitprint.utils.csv_export import encode_csv
from gaitprint.utils.files import StrPath, open_atomic_write, write_bytes_atomically
from gaitprint.utils.html import encode_data_url

_MAX_MISIDENTIFICATIONS = 6
_MAX_CMC_RANK = 20
_LEGEND_ENTRIES_PER_COLUMN = 6
_PLOT_SIZE_INCHES = (3.8, 2.9)
_SILHOUETTE_SIDE_CROP_PX = 8
# X coordinates of the DET and open-set curves, evenly spaced on their logarithmic axis.
_FALSE_POSITIVE_RATES = np.geomspace(1e-3, 1, 40)


def write_csv(path: StrPath, evaluation: Evaluation) -> None:
    rows = evaluation.rows()
    cells = [[json.dumps(value) if isinstance(value, list) else value for value in row.values()] for row in rows]
    write_bytes_atomically(path, encode_csv([list(rows[0]), *cells]))


def write_markdown(path: StrPath, evaluation: Evaluation) -> None:
    write_bytes_atomically(path, f"<!-- {PRINTED_TABLE_MARKER} -->\n\n{evaluation.markdown()}".encode(errors="replace"))


def write_latex(path: StrPath, evaluation: Evaluation) -> None:
    write_bytes_atomically(path, f"% {PRINTED_TABLE_MARKER}\n{evaluation.latex()}".encode(errors="replace"))


@contextmanager
def open_score_sink(path: StrPath) -> Iterator[ScoreSink]:
    """Yield a `ScoreSink` that streams each block of arrays into the NumPy .npz archive at `path`."""
    with open_atomic_write(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:

        def write_block(block_name: str, arrays: Mapping[str, np.ndarray]) -> None:
            for array_name, array in arrays.items():
                with archive.open(f"{block_name}/{array_name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

        yield write_block


def write_evaluation_report(path: StrPath, evaluation: Evaluation) -> None:
    probe_results = [result for result in evaluation.results if isinstance(result, ProbeResult)]
    sections = [
        _build_method_section(evaluation, method_name, list(results))
        for method_name, results in groupby(probe_results, lambda result: result.method)
    ]
    write_page(
        path,
        "evaluation.html",
        evaluation=evaluation,
        rows=[row for row in evaluation.rows() if "confusion" not in row],
        attribute_rows=[result.to_row() for result in evaluation.results if isinstance(result, AttributeResult)],
        is_significant=is_significant,
        sections=sections,
    )


def _build_method_section(evaluation: Evaluation, method_name: str, results: list[ProbeResult]) -> dict[str, Any]:
    return {
        "method": method_name,
        "curve_urls": [encode_data_url(png) for png in _plot_curves(results)],
        "view_matrices": [
            (result.probe, result.views, result.compute_view_matrix().tolist()) for result in results if result.views
        ],
        "misidentifications": _select_worst_misidentifications(evaluation, results),
    }


def _plot_curves(results: list[ProbeResult]) -> list[bytes]:
    """Return PNG plots of the CMC, DET and open-set curves, with one line for each item of `results`."""
    figures, (cmc_axes, det_axes, open_set_axes) = zip(
        *(create_plot(*_PLOT_SIZE_INCHES) for _ in range(3)), strict=True
    )
    for result in results:
        trials = result.scored_trials
        label = result.probe.replace("$", r"\$")  # Matplotlib parses text between dollar signs as math.
        cmc_axes.plot(range(1, _MAX_CMC_RANK + 1), 100 * result.compute_cmc(_MAX_CMC_RANK), label=label)
        if len(result.impostor_scores):
            fmr, fnmr = metrics.error_rates(trials["genuine"], result.impostor_scores)
            det_axes.plot(100 * _FALSE_POSITIVE_RATES, 100 * np.interp(_FALSE_POSITIVE_RATES, fmr[::-1], fnmr[::-1]))
            tpir = metrics.open_set_rates(trials["genuine"], trials["best_impostor"], _FALSE_POSITIVE_RATES)
            open_set_axes.plot(100 * _FALSE_POSITIVE_RATES, 100 * tpir)
    cmc_axes.set(title="Identification (CMC)", xlabel="rank", ylabel="accuracy, %", xticks=[1, 5, 10, 15, 20])
    cmc_axes.legend(frameon=False, ncols=1 + len(results) // _LEGEND_ENTRIES_PER_COLUMN, fontsize="small")
    det_axes.set(title="Verification (DET)", xlabel="false accepts, %", ylabel="false rejects, %")
    open_set_axes.set(title="Open set", xlabel="FPIR, %", ylabel="correctly identified, %")
    for axes in (det_axes, open_set_axes):
        axes.set_xlim(0.1, 100)
        axes.set_xscale("log")
        axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    return [encode_figure_png(figure) for figure in figures]


def _select_worst_misidentifications(evaluation: Evaluation, results: list[ProbeResult]) -> list[list[dict[str, str]]]:
    """Return the rank-1 errors in `results` with the largest score margins, at most one per subject.

    Each item describes three samples: the probe, the best impostor walk and the best genuine walk.
    """
    if all(sample.mean_silhouette is None for sample in evaluation.samples):
        return []
    trials = np.concatenate([result.scored_trials for result in results])
    error_trials = trials[(trials["rank"] > 1) & (trials["rank"] != FAILED_RANK)]
    error_trials = error_trials[np.argsort(error_trials["genuine"] - error_trials["best_impostor"])]
    _, first_indices = np.unique(error_trials["subject"], return_index=True)
    error_trials = error_trials[np.sort(first_indices)][:_MAX_MISIDENTIFICATIONS]

    def build_card(sample_index: int) -> dict[str, str]:
        sample = evaluation.samples[sample_index]
        assert sample.mean_silhouette is not None
        image = 255 - sample.mean_silhouette[:, _SILHOUETTE_SIDE_CROP_PX:-_SILHOUETTE_SIDE_CROP_PX]
        return {
            "subject_id": sample.entry.name,
            "caption": f"{sample.entry.condition} {sample.entry.view}",
            "image_url": encode_data_url(encode_png(image)),
        }

    return [[build_card(trial[key]) for key in ("probe", "impostor_walk", "genuine_walk")] for trial in error_trials]
