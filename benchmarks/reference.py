"""Generate docs/commands.md from the CLI's help text: python -m benchmarks.reference"""

from pathlib import Path

from typer.main import get_command

from gaitprint.cli import app

REFERENCE_PATH = Path(__file__).parents[1] / "docs" / "commands.md"
_INTRODUCTION = """# Commands

Results go to standard output, and progress and warnings to standard error. A higher score always means greater
similarity.

| exit code | meaning |
| --- | --- |
| 0 | Every clip was read. "unknown" and "no walk found" are valid results, but enrolling no walk is a failure. |
| 1 | At least one input failed. The others were processed. |
| 2 | Usage error. |

With `--json`, a command prints JSON Lines:

| command | one line per | keys |
| --- | --- | --- |
| `inspect` | walk | `source`, `walk` (from 1), `start_s`, `end_s`, `frames`, `warnings`, `usable`, `quality`, \
`track`, `box_xyxy`, `steps_per_min`, `stride_heights`, `heights_per_s` |
| `identify` | walk | those, and `name` (null: unknown), `possibly`, `reason`, `advice`, `score`, `candidates`, \
`likeness`, `threshold`, `chance`, `pooled` |
| `group` | walk | those of `inspect`, and `group` (null: unusable walk); with `--gallery`, `name` |
| `find` | walk | those of `inspect`, and `same`, `chance`, `likeness`, `score` (z-score relative to impostors) |
| `verify` | call | `decision`, `log10_lr`, `same`, `score` (null without a walk), `threshold`, `chance`, `reason` |
| `enroll`, `merge`, `import` | subject | `name`, `added`, `repeated` |
| `calibrate` | call | `people` (null without `--from`), `walks` (used or added), `stored` (with clips) and \
`erased` (with `--reset`) |
| `watch`, `visits`, `confirm` | visit | the [keys of a visit](watching.md#visits) |
| `people` | subject | `name`, `walks` |
| `extract` | clip | `source`, `out`, `walks`, `reused` |
| `evaluate` | method and probe set | `protocol`, `method`, `probe` and the [figures](evaluation.md#figures) |
"""


def render_command_reference() -> str:
    """Return the Markdown for `REFERENCE_PATH`: a table of the commands, and a table of the distinct options."""
    usage_rows = []
    commands_by_option: dict[tuple[str, str], list[str]] = {}
    for command_name, command in get_command(app).commands.items():
        metavars = [parameter.metavar for parameter in command.params if parameter.param_type_name == "argument"]
        usage = " ".join([command_name, *metavars]).replace("|", r"\|")
        usage_rows.append(f"| `{usage}` | {command.help} |")
        for parameter in command.params:
            if parameter.param_type_name != "option" or parameter.opts == ["--json"]:
                continue
            syntax = f"{parameter.opts[0]} {parameter.metavar or ''}".strip().replace("|", r"\|")
            default_text = "" if parameter.default in (None, False) else f" Default: {parameter.default}."
            commands_by_option.setdefault((syntax, parameter.help + default_text), []).append(command_name)
    option_rows = [
        f"| `{syntax}` | {', '.join(command_names)} | {description} |"
        for (syntax, description), command_names in sorted(commands_by_option.items())
    ]
    usage_header = "## Usage\n\n| gaitprint ... | description |\n| --- | --- |"
    option_header = "\n## Options\n\n| option | commands | description |\n| --- | --- | --- |"
    return "\n".join([_INTRODUCTION, usage_header, *usage_rows, option_header, *option_rows, ""])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_command_reference(), "utf-8")
