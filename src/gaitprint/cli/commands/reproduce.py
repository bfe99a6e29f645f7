"""The `reproduce` command."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import list_input_paths, reject_single_clip_options
from gaitprint.cli.output import ErrorCollector, format_number, print_json, print_status, print_table, print_text
from gaitprint.cli.progress import create_workers

if TYPE_CHECKING:
    from gaitprint.evaluation.reproduction import Cell, ReproducedTable
    from gaitprint.preprocessing.options import Reading

commands = Typer()


@commands.command("reproduce")
@options.add_read_options
def reproduce_tables(
    read_options: Reading,
    paper_name: Annotated[str, Argument(metavar="PAPER", help="bashir-2009 or castro-2016.")],
    dataset_paths: Annotated[
        list[str],
        Argument(metavar="DATA...", help="Root or CSV manifest of each of the paper's datasets that you have."),
    ],
    report_path: Annotated[
        str | None, Option("--report", metavar="OUT.html", help="Write the tables, and the figures redrawn from DATA.")
    ] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    encoding: options.Encoding = None,
    process_count: options.ProcessCount = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Reproduce a paper's tables and figures, beside the published results."""
    from gaitprint.evaluation.papers import get_paper
    from gaitprint.evaluation.reproduction import reproduce_paper
    from gaitprint.media.overwrite_policy import HTML_PAGE, validate_output_paths

    paper = get_paper(paper_name)
    reject_single_clip_options(read_options)
    input_paths = [*dataset_paths, model, *list_input_paths(read_options)]
    validate_output_paths([(report_path, HTML_PAGE)], input_paths, overwrite)
    read_options = replace(read_options, encoding=encoding)
    with create_workers("reading", process_count, scheduler) as workers:
        reproduction = reproduce_paper(paper, dataset_paths, model, read_options, workers)

    notes = [note for table in reproduction.tables for note in table.notes]
    for note in dict.fromkeys(filter(None, [*notes, reproduction.missing_model_message])):
        print_status(note)
    errors = ErrorCollector()
    for message in reproduction.errors:
        errors.report_error(message)
    if as_json:
        for record in reproduction.iterate_records():
            print_json(record)
    else:
        print_text(paper.citation)
        for table in reproduction.tables:
            _print_reproduced_table(table)
    if report_path:
        from gaitprint.reports.html import write_page
        from gaitprint.reports.paper_figures import draw_paper_figures

        figures = draw_paper_figures(reproduction, read_options)
        write_page(report_path, "reproduction.html", reproduction=reproduction, figures=figures)
    errors.exit_on_error()


def _print_reproduced_table(table: ReproducedTable) -> None:
    definition = table.definition
    print_text("")
    print_text(f"Table {definition.number} ({definition.title}){f': {table.reason}' if table.reason else ''}")
    if table.reason:
        return
    headers = ["method", "probes", ">count"]
    for metric in definition.metrics:
        headers += [f">{metric.replace('rank', 'rank-')}", ">95%", ">paper"]
    lines = []
    for row in table.rows:
        for probe, label in definition.column_labels.items():
            cells = [cell for cell in row.cells if cell.probe == probe]
            probe_count = cells[0].estimate and cells[0].estimate.count
            lines.append(
                [row.definition.label, label, probe_count, *(text for cell in cells for text in _format_cell(cell))]
            )
    print_table(headers, lines)
    if definition.caveat:
        print_text(definition.caveat)


def _format_cell(cell: Cell) -> tuple[str | None, ...]:
    """Return our value, its interval and the published value of `cell`."""
    published = format_number(cell.published)
    if cell.estimate is None:
        return None, None, published
    return format_number(cell.estimate.value), f"{cell.estimate.low:.1f}-{cell.estimate.high:.1f}", published
