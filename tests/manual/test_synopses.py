"""Compares the commands outside `sh` blocks, and the command reference, with `--help`."""

import re
from functools import cache

from tests.manual.options import host
from tests.manual.pages import MANUAL, Page
from tests.support.tools import ROOT

# It ends with its line or its code span, or where a pipe leads to another program.
COMMAND = re.compile(r"(?<![\w.-])(?<!the )(?:host|weir) +((?:(?!\| [a-z])[^`\n])+)")
OPTION = re.compile(r"(?<![\w-])--?[a-zA-Z][\w-]*")
REFERENCE = Page(ROOT / "docs/reference/commands.md")


@cache
def usage(*command):
    """The subcommands, and the spellings of each option."""
    text = host(*command, "--help")
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    subcommands = [name for name in re.findall(r"(?m)^  (\S+)", listed) if name != "help"]
    return subcommands, [set(names.split(", ")) for names in re.findall(r"(?m)^ {2,6}((?:-\w, )?--?[\w-]+)", text)]


def all_commands(*command):
    return [command, *(below for name in usage(*command)[0] for below in all_commands(*command, name))]


def unknown_words(arguments):
    arguments = re.sub(r"""'[^']*'|"[^"]*\"""", "VALUE", arguments)
    command = []
    for word in arguments.split():
        if not usage(*command)[0] or word.startswith("-") or word == "...":
            break
        if word not in usage(*command)[0]:
            return [word]
        command.append(word)
    return [option for option in OPTION.findall(arguments) if option not in set().union(*usage(*command)[1])]


def commands_in(page):
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", page.prose)]
    blocks = [block.text.replace("\\\n", " ") for block in page.blocks if block.language != "sh"]
    return [arguments for text in spans + blocks for arguments in COMMAND.findall(text)]


def test_each_command_and_option_that_a_page_names_exists():
    named = [(page, arguments) for page in MANUAL for arguments in commands_in(page)]
    assert {"check JOB [--fresh]", "connector show NAME --json"} <= {arguments for _, arguments in named}
    assert [(page, arguments, unknown) for page, arguments in named if (unknown := unknown_words(arguments))] == []


def test_a_wrong_command_or_option_is_noticed():
    text = """
        host start JOB
        /bin/weir rejects show JOB
        host verify JOB [--limit N | --yaml] --fresh -x
        host k8s JOB -p "-Da=1" | kubectl apply -f -
    """
    unknown = [unknown_words(arguments) for arguments in COMMAND.findall(text)]
    assert unknown == [["start"], ["show"], ["--yaml", "--fresh", "-x"], []]


def described(name):
    """A command's part of the reference. That of `k8s` leaves the options to its guide."""
    guide = Page(ROOT / "docs/guides/kubernetes.md").sections["Manifests"] if name == "k8s" else ""
    return REFERENCE.sections.get(name, "") + guide


def test_the_reference_has_each_command_and_option():
    commands = all_commands()
    assert ("rejects", "replay") in commands
    assert [command for command in commands if " ".join(["`host", *command]) not in REFERENCE.text] == []
    missing = []
    for command in commands:
        text = REFERENCE.sections["Common options"] + (described(command[0]) if command else "")
        missing += [(command, names) for names in usage(*command)[1] if names.isdisjoint(OPTION.findall(text))]
    assert missing == []


def test_each_option_in_a_table_of_the_reference_exists():
    listed = [
        (name, option)
        for name in usage()[0]
        for cell in re.findall(r"(?m)^\| (`-.*?) \|", described(name))
        for option in OPTION.findall(cell)
    ]
    assert {("run", "--fresh"), ("k8s", "--memory")} <= set(listed)
    assert [(name, option) for name, option in listed if unknown_words(f"{name} {option}")] == []
