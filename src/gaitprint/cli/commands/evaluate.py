"""The `evaluate` command."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import list_input_paths, reject_single_clip_options
from gaitprint.cli.output import ErrorCollector, format_number, print_json, print_table, print_text, print_warning
from gaitprint.cli.progress import create_workers

if TYPE_CHECKING:
    from gaitprint.evaluation.results import Evaluation
    from gaitprint.preprocessing.options import Reading

commands = Typer()

type _ResultRows = Sequence[dict[str, Any]]


@commands.command("evaluate")
@options.add_read_options
def evaluate_methods(
    read_options: Reading,
    dataset_path: options.DatasetPath,
    protocol: options.Protocol = None,
    method_arguments: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="SPEC",
            help="METHOD, METHOD:CLASSIFIER, or A+B for score fusion. Repeat it or use commas to compare several.",
        ),
    ] = None,
    model: options.Model = None,
    classifier: options.Classifier = None,
    report_path: Annotated[
        str | None,
        Option("--report", metavar="OUT.html", help="Write an HTML report with tables, curves and misidentifications."),
    ] = None,
    csv_path: Annotated[str | None, Option("--csv", metavar="OUT.csv", help="Write the metrics as CSV.")] = None,
    scores_path: Annotated[
        str | None, Option("--scores", metavar="OUT.npz", help="Write the score of every probe against every subject.")
    ] = None,
    markdown_path: Annotated[
        str | None, Option("--markdown", metavar="OUT.md", help="Write rank-1 accuracy as a Markdown table.")
    ] = None,
    latex_path: Annotated[
        str | None, Option("--latex", metavar="OUT.tex", help="Write rank-1 accuracy as a LaTeX table.")
    ] = None,
    embeddings_path: Annotated[
        str | None,
        Option("--signatures", metavar="FILE.npz", help="Evaluate precomputed embeddings, in the format of encode."),
    ] = None,
    overwrite: options.Overwrite = False,
    enrolled_count: Annotated[
        int | None,
        Option(
            "--enrolled",
            metavar="K",
            min=1,
            help="Also measure open-set identification, on random galleries of K subjects.",
        ),
    ] = None,
    population_count: Annotated[
        int | None,
        Option(
            "--cohort",
            metavar="N",
            min=0,
            help="With --enrolled: give each gallery the unlabeled walks of N subjects, its own K included.",
        ),
    ] = None,
    far: options.Far = options.DEFAULT_FAR,
    one_person: options.OnePerson = False,
    encoding: options.Encoding = None,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Evaluate methods on a dataset, using a published or custom protocol."""
    from gaitprint.evaluation.runner import evaluate
    from gaitprint.media.overwrite_policy import (
        HTML_PAGE,
        METRIC_TABLE,
        PRINTED_TABLE,
        SCORE_ARCHIVE,
        validate_output_paths,
    )
    from gaitprint.reports.evaluation import (
        open_score_sink,
        write_csv,
        write_evaluation_report,
        write_latex,
        write_markdown,
    )

    reject_single_clip_options(read_options)
    input_paths = [dataset_path, protocol, model, embeddings_path, *list_input_paths(read_options)]
    outputs = [
        (report_path, HTML_PAGE),
        (csv_path, METRIC_TABLE),
        (scores_path, SCORE_ARCHIVE),
        (markdown_path, PRINTED_TABLE),
        (latex_path, PRINTED_TABLE),
    ]
    validate_output_paths(outputs, input_paths, overwrite)
    method_specs = [spec for argument in method_arguments or () for spec in argument.split(",") if spec]
    with (
        create_workers("reading", process_count, scheduler) as workers,
        open_score_sink(scores_path) if scores_path else nullcontext() as score_sink,
    ):
        evaluation = evaluate(
            dataset_path,
            protocol,
            method_specs,
            model=model,
            classifier=classifier,
            reading=replace(read_options, encoding=encoding),
            workers=workers,
            scores=score_sink,
            enrolled=enrolled_count,
            cohort=population_count or 0,
            far=far,
            one_person=one_person,
            signatures=embeddings_path,
        )

    errors = ErrorCollector()
    for message in evaluation.notes:
        print_warning(dataset_path, message)
    for message in evaluation.errors:
        errors.report_error(message)
    if as_json:
        for row in evaluation.rows():
            print_json(row)
    else:
        _print_evaluation(evaluation)
    for path, write_output in (
        (csv_path, write_csv),
        (report_path, write_evaluation_report),
        (markdown_path, write_markdown),
        (latex_path, write_latex),
    ):
        if path:
            write_output(path, evaluation)
    errors.exit_on_error()


def _print_evaluation(evaluation: Evaluation) -> None:
    print_text(evaluation.description)
    rows = evaluation.rows()
    if "confusion" in rows[0]:
        _print_confusion_matrices(rows)
    else:
        _print_closed_set_metrics(rows)
        _print_opengait_metrics(rows)
        _print_significance_tests(rows)
        if "named" in rows[0]:
            _print_open_set_metrics(rows)
        absent_counts = {row["probe"]: row["absent"] for row in rows if row["absent"]}
        for probe_set, absent_count in absent_counts.items():
            print_text(f"{probe_set}: {absent_count} probe(s) excluded because their subjects are not in the gallery")
    for method_name, accuracies in evaluation.published_baselines.items():
        formatted_accuracies = " / ".join(f"{accuracy:.1f}" for accuracy in accuracies.values())
        print_text(f"published for {method_name}: {formatted_accuracies}")


def _print_confusion_matrices(rows: _ResultRows) -> None:
    for row in rows:
        print_text("{method}, {probe}: {rank1:.1f}% ({correct}/{count}, {failed} failed)".format(**row))
        matrix_rows = [(value, *counts) for value, counts in zip(row["values"], row["confusion"], strict=True)]
        print_table(["true \\ predicted", *(f">{value}" for value in row["values"])], matrix_rows)


def _print_closed_set_metrics(rows: _ResultRows) -> None:
    headers = ["method", "probes", ">count", ">failed", ">correct", ">rank-1", ">95%", ">paper", ">rank-5", ">EER"]
    table_rows = [
        [
            *(row[key] for key in ("method", "probe", "count", "failed")),
            f"{row['correct']}/{row['trials']}",
            format_number(row["rank1"]),
            f"{row['rank1_low']:.0f}-{row['rank1_high']:.0f}",
            *(format_number(row[key]) for key in ("published", "rank5", "eer")),
        ]
        for row in rows
    ]
    print_table(headers, table_rows)
    gallery_sizes = " / ".join(dict.fromkeys(f"{row['gallery']:,}" for row in rows))
    print_text(f"gallery: {gallery_sizes} walks; rank-5 is computed over subjects")


def _print_opengait_metrics(rows: _ResultRows) -> None:
    """Print the OpenGait-convention metrics of `rows`, unless they all equal the default metrics."""
    if all((row["rank1"], row["rank5"]) == (row["rank1_opengait"], row["rank5_opengait"]) for row in rows):
        return
    print_text("OpenGait convention (absent probes count as errors; ranks are computed over walks):")
    table_rows = [
        (
            row["method"],
            row["probe"],
            row["absent_trials"],
            format_number(row["rank1_opengait"]),
            format_number(row["rank5_opengait"]),
        )
        for row in rows
    ]
    print_table(["method", "probes", ">absent trials", ">rank-1", ">rank-5"], table_rows)


def _print_significance_tests(rows: _ResultRows) -> None:
    from gaitprint.evaluation.tables import is_significant

    for row in rows:
        if row.get("versus"):
            comparison = "{probe}: {method} is {difference:+.1f} points from {versus}".format(**row)
            significance = "significant" if is_significant(row) else "not significant"
            print_text(f"{comparison}, {significance} (p = {row['p_value']})")


def _print_open_set_metrics(rows: _ResultRows) -> None:
    enrolled_count, population_count = rows[0]["enrolled"], rows[0]["cohort"]
    cohort_text = f", with a cohort of {population_count}" if population_count else ""
    print_text(f"open-set identification, on random galleries of {enrolled_count} subject(s){cohort_text} (percent):")
    headers = ["method", "probes", ">identified", ">misidentified", ">mated trials", ">FPIR", ">non-mated trials"]
    headers += [">FPIR in cohort"] * bool(population_count) + [">Cllr (bits)"]
    table_rows = [
        (
            row["method"],
            row["probe"],
            format_number(row["named"]),
            format_number(row["misnamed"], 2),
            row["enrolled_trials"],
            format_number(row["strangers_named"], 2),
            row["stranger_trials"],
            *[format_number(row["regulars_named"], 2)] * bool(population_count),
            format_number(row["cllr"], 3),
        )
        for row in rows
    ]
    print_table(headers, table_rows)
