import re
import shlex

import pytest

PANELS = {
    "Predict": ["predict", "extract", "export", "experiment"],
    "Understand": ["contrast", "summarize", "compare", "explain", "regions"],
    "Your own fMRI": ["score", "fit"],
    "Set up": ["demo", "doctor", "weights", "cache"],
}
COMMANDS = [command for commands in PANELS.values() for command in commands]
COMMANDS += ["weights pull", "weights info", "weights convert", "cache info", "cache clear"]


@pytest.fixture
def help_of(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    return lambda *command: re.sub(r"\x1b\[[\d;]*m", "", run(*command, "--help").out)


def test_the_commands_are_grouped(help_of):
    panels = re.findall(r"─ ([\w ]+) ─+.\n((?:│.*\n)+)", help_of())
    listed = [(title, re.findall(r"│ (\w+)", rows)) for title, rows in panels if title != "Options"]
    assert listed == list(PANELS.items())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_ends_with_examples_that_use_real_options(help_of, command):
    examples = help_of(*command.split()).partition("Examples:")[2].strip().splitlines()
    assert len(examples) in (2, 3)
    for example in examples:
        assert example.strip().startswith(f"tribe {command}")
        # An unknown option is an error even beside --help.
        assert "Usage:" in help_of(*shlex.split(example)[1:])
    assert "Usage:" not in help_of(*command.split(), "--no-such-option")


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_python_types(help_of, command):
    text = help_of(*command.split())
    assert ("--help" in text, re.findall(r"<[\w\[\]]+>", text)) == (True, [])
