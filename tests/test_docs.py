"""The examples in README.md, and in each page under docs/ that holds <!-- tested -->, must run.

A page's examples run in order, in one namespace and in one folder, which starts with the tables
of examples/*_data.py. Of shell blocks, only the lines that start with `tabmkit ` are run. A server
takes a free port in place of the page's 8000, and runs until the page ends.
"""

import os
import re
import runpy
import subprocess
import sysconfig
import textwrap
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import typer

from tabmkit.cli import app

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", *(p for p in DOCS if "<!-- tested -->" in p.read_text("utf-8"))]
BLOCK = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def examples(text):
    """("python", code) and ("sh", command) pairs. Code keeps its line numbers in the page."""
    for block in BLOCK.finditer(text):
        language, body = block[1], textwrap.dedent(block[2])
        if language == "python":
            yield "python", "\n" * text.count("\n", 0, block.start(2)) + body
        elif language in ("console", "sh", "bash"):
            lines = body.replace("\\\n", " ").splitlines()
            # Where there are prompts, the other lines are output.
            prompted = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
            yield from (("sh", line) for line in prompted or lines if line.startswith("tabmkit "))


@contextmanager
def serving(command):
    """The server's address."""
    arguments = command.replace("--port 8000", "--port 0").split()
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127.0.0.1:\d+", server.stderr.readline())[0]
        finally:
            server.terminate()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    found = list(examples(page.read_text("utf-8")))
    assert found, f"{page.name} has no example."
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for script in (ROOT / "examples").glob("*_data.py"):
        runpy.run_path(script)
    namespace, address = {}, ""
    with ExitStack() as servers:
        for language, code in found:
            if language == "python":
                code = code.replace("http://127.0.0.1:8000", address)
                exec(compile(code, page, "exec"), namespace)
            elif code.startswith("tabmkit serve "):
                address = servers.enter_context(serving(code))
            else:
                subprocess.run(code, shell=True, check=True, stdin=subprocess.DEVNULL)


def test_examples_are_found_among_output_and_other_blocks():
    page = (
        "```python\nx = 1\n```\n```text\ntabmkit fit DATA\n```\n"
        "```console\n$ tabmkit --version\ntabmkit 1.0\n```\n"
        "- In a list:\n  ```sh\n  make test\n  tabmkit inspect\\\n  m.tabm\n  ```\n"
    )
    assert list(examples(page)) == [
        ("python", "\nx = 1\n"),
        ("sh", "tabmkit --version"),
        ("sh", "tabmkit inspect m.tabm"),
    ]


@pytest.mark.parametrize(
    "group, pages", [((), ["cli.md"]), (("study",), ["study.md", "report.md"])]
)
def test_the_manual_names_every_command_and_option(group, pages):
    manual = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages)
    commands = typer.main.get_command(app).commands
    commands = commands[group[0]].commands if group else commands
    options = {
        flag
        for command in commands.values()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--")
    }
    assert options - set(re.findall(r"--[a-z-]+", manual)) <= {"--output"}
    assert [
        name for name in commands if " ".join(["tabmkit", *group, name, ""]) not in manual
    ] == []


def test_links_lead_to_files_and_headings():
    for page in (ROOT / "README.md", *DOCS):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (page.name, name, anchor)
