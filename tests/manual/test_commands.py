"""Runs the `sh` blocks of the README and the manual, page by page, as a reader would.

With WEIR_UPDATE_MANUAL=1, an output that differs is written into its page.
"""

import os
from contextlib import ExitStack

import pytest

from tests.manual.outputs import agrees
from tests.manual.pages import MANUAL
from tests.manual.plans import NOT_RUN, PLANS, Plan, is_listed
from tests.manual.servers import Servers


def commands_of(page):
    return [command for block in page.blocks_in("sh") for command in block.commands]


COMMANDS = {page.name: commands_of(page) for page in MANUAL}
TO_RUN = [page for page in MANUAL if not all(is_listed(page.name, command) for command in COMMANDS[page.name])]


def show_instead(page, outputs):
    text = page.text
    for block, printed in reversed(outputs):
        lines = "".join(f"{line.rstrip()}\n" for line in printed.strip("\n").splitlines())
        text = f"{text[: block.start]}```text\n{lines}```{text[block.end :]}"
    page.path.write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize("page", TO_RUN, ids=repr)
def test_a_page_works_as_it_says(page, terminal):
    plan = PLANS.get(page.name, Plan())
    plan.prepare(terminal)
    differing = []
    for block in page.blocks:
        if block.file_name:
            terminal.offer(block.file_name, block.text)
        if block.language != "sh":
            continue
        commands = [command for command in block.commands if not is_listed(page.name, command)]
        printed = "".join(plan.carry_out(command, terminal) for command in commands)
        shown = page.output_of(block)
        if commands and shown and not agrees(shown.text, printed):
            differing.append((shown, printed))
    terminal.press_ctrl_c()

    if differing and os.environ.get("WEIR_UPDATE_MANUAL"):
        show_instead(page, differing)
    report = "".join(f"The page shows:\n{shown.text}But this is printed:\n{printed}\n" for shown, printed in differing)
    assert not differing, report


def test_each_exception_names_a_command_of_its_page():
    named = [(page, start) for page, starts in NOT_RUN.items() for start in starts]
    named += [(page, start) for page, plan in PLANS.items() for start in plan.named_commands]
    stale = [(page, start) for page, start in named if not any(c.startswith(start) for c in COMMANDS.get(page, []))]
    assert stale == []
    assert set(PLANS) <= {page.name for page in TO_RUN}


def test_tutorials_run_whole():
    assert [page for page in NOT_RUN if page.startswith("docs/tutorials/")] == []


def test_only_times_and_the_like_may_differ():
    shown = "job is complete: 3 rows read, in 0.12 s (25 rows a second).\n…\ndone"
    assert agrees(shown, "job is complete: 3 rows read, in 4.00 s (1 row a second).\none\ntwo\ndone\n")
    assert not agrees(shown, "job is complete: 4 rows read, in 0.12 s (25 rows a second).\ndone\n")
    assert not agrees(shown, "job is complete: 3 rows read, in 0.12 s (25 rows a second).\ndone\nerror\n")
    assert not agrees("", "anything")


def test_an_address_without_a_server_of_the_tests_is_refused(tmp_path):
    with ExitStack() as stack, pytest.raises(AssertionError, match="no server of the tests"):
        Servers(tmp_path, stack).to_local("host copy https://files.example/a.csv out")
