import re
import shlex
from pathlib import Path

import pytest

from benchmarks.reference import REFERENCE_PATH, render_command_reference
from gaitprint.datasets.protocol import list_bundled_protocols, load_protocol

PROJECT_ROOT = Path(__file__).parents[1]
MARKDOWN_PATHS = [*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")]


def extract_code_blocks(relative_path, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT_ROOT / relative_path).read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
def test_tutorial_code_blocks_run_unmodified(run_cli, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for command_line in "".join(extract_code_blocks("docs/tutorial.md", "sh")).splitlines():
        run_cli(*shlex.split(command_line)[1:])
    exec(extract_code_blocks("docs/tutorial.md", "python")[0], {})
    assert [line.split()[1] for line in capfd.readouterr().out.splitlines()] == ["second", "unknown", "unknown"]
    subjects = run_cli("people", "lab.gait", "--json").records
    assert [subject["name"] for subject in subjects] == ["3rd", "fifth", "first", "second"]


def test_evaluation_page_example_protocol_loads(tmp_path):
    protocol_path = tmp_path / "p.toml"
    protocol_path.write_text(extract_code_blocks("docs/evaluation.md", "toml")[0])
    assert load_protocol(protocol_path, None).probes[0].labels == {"shoes": ["boots"]}


def test_evaluation_page_lists_all_bundled_protocols():
    markdown = (PROJECT_ROOT / "docs/evaluation.md").read_text("utf-8")
    assert [name for name in list_bundled_protocols() if f"`{name}`" not in markdown] == []


def test_command_reference_matches_generated_output():
    assert REFERENCE_PATH.read_text("utf-8") == render_command_reference()


@pytest.mark.parametrize("markdown_path", MARKDOWN_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(markdown_path):
    for link_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", markdown_path.read_text("utf-8")):
        target_path = markdown_path.parent / link_path if link_path else markdown_path
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
