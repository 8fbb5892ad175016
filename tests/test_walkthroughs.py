"""Run the walk-throughs in docs/ as a reader would, and check that they print what the pages show.

In a page, `sh` and `python` blocks are run. A `text` block quotes lines that the block before it must print, and may
cut a line short with `...`. Numbers are not compared, since they vary with the hardware's precision.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["walkthrough-corpus.md", "walkthrough-audit.md", "walkthrough-whisper.md"]  # Each continues the one before.
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL_COMMAND = re.compile(r"[^\n]*<<EOF\n.*?\nEOF|[^\n]+", re.DOTALL)  # A here-document, or else one line.


def run_shell_block(block, run, monkeypatch):
    """Run each command and return the output. `owsmith` runs in this process, whose workers have the models loaded."""
    output = ""
    for command in SHELL_COMMAND.findall(block):
        program, *arguments = shlex.split(command, comments=True)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        elif program == "owsmith":
            status, stdout, stderr = run(*arguments)
            stated_status = re.search(r"# exits with (\d+)", command)
            assert (status or 0) == (int(stated_status[1]) if stated_status else 0), f"{command}\n{stderr}"
            output += stdout + stderr
        else:
            subprocess.run(["sh", "-c", command], check=True)
    return output


def normalise(text):
    return " ".join(re.sub(r"-?\d[\d.,]*", "N", text).split())


def test_every_walkthrough_is_listed():
    assert {page.name for page in (ROOT / "docs").glob("walkthrough-*.md")} == set(PAGES)


@pytest.mark.slow
def test_the_walkthroughs_run_and_print_what_they_show(run, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "owsmith/sample", tmp_path / "owsmith/sample")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    for page in PAGES:
        blocks = CODE_BLOCK.findall((ROOT / "docs" / page).read_text())
        assert {"sh", "text"} <= {language for language, _ in blocks} <= {"sh", "text", "python"}
        output = ""
        for language, block in blocks:
            if language == "sh":
                output = run_shell_block(block, run, monkeypatch)
            elif language == "python":
                exec(block, {})
                output = capsys.readouterr().out
            else:
                for line in block.splitlines():
                    assert normalise(line.removesuffix("...")) in normalise(output), f"{page} is out of date"
