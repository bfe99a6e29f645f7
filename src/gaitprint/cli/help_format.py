"""Formatting of `--help` output."""

from typing import Any, override

from typer.core import TyperArgument, TyperCommand


class MetavarHelpCommand(TyperCommand):
    """Command whose help shows each positional argument as its `metavar`, verbatim.

    By default Typer adds braces, a second ellipsis and the Python type: `{CLIP...}...` and `<list[str]>`. With this
    class, `metavar` must include its own usage syntax, for example `CLIP...` or `[NAME]`.
    """

    @override
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        metavars = [parameter.metavar or "" for parameter in self.params if isinstance(parameter, TyperArgument)]
        return ["[OPTIONS]", *metavars]

    @override
    def format_options(self, ctx: Any, formatter: Any) -> None:
        argument_rows, option_rows = [], []
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                argument_rows.append((parameter.metavar, parameter.help))
            elif row := parameter.get_help_record(ctx):
                option_rows.append(row)
        for title, rows in (("Arguments", argument_rows), ("Options", option_rows)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
