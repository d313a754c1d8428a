"""Runs the recipes for schedulers, with only what each scheduler would fill in."""

import json
import re
import shlex
import shutil
import sys
from unittest.mock import MagicMock

import pytest

from tests.importing.conftest import job
from tests.manual.options import host
from tests.manual.pages import FENCE, MANUAL, Page
from tests.manual.plans import mysql_client
from tests.support.build import HOST
from tests.support.files import ids, parse, stored
from tests.support.kubelet import Image
from tests.support.kubernetes import program
from tests.support.tools import CACHE, ROOT

pytestmark = pytest.mark.slow

GUIDE = Page(ROOT / "docs/guides/scheduling.md")
TUTORIAL = Page(ROOT / "docs/tutorials/daily-job.md")
JOBS = {block.file_name: block.text for page in (GUIDE, TUTORIAL) for block in page.blocks if block.file_name}
ALL_IDS = list(range(1, 101))


def recipes(heading):
    blocks = FENCE.finditer(GUIDE.sections[heading])
    return [block["text"].strip() for block in blocks if block["language"] not in ("sh", "toml")]


def install_script(terminal, name, *words):
    script = terminal.folder.parent / name
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    terminal.install(name, script)


def cron(terminal, line, day):
    """Cron ends the command at a bare `%`, and gives it to `sh`. The clock shows 02:00 on that day."""
    *schedule, command = line.strip().split(maxsplit=5)
    assert schedule == ["0", "2", "*", "*", "*"]
    install_script(terminal, "date", shutil.which("date"), f"--date={day} 02:00")
    return shlex.join(["sh", "-c", re.split(r"(?<!\\)%", command)[0].replace(r"\%", "%")])


def dolphinscheduler(script):
    return script.replace("${system.biz.curdate}", "20250131").replace("${system.biz.date}", "20250130")


def start(terminal, command, status=0):
    """The test's folders stand for those of the machine. A scheduler does not start in the job's folder."""
    command = command.replace("/usr/local/bin/host", str(HOST)).replace("/etc/weir", str(terminal.folder))
    return terminal.run(f"(cd && {command})", status)


def runs(terminal, name, *fields):
    listed = json.loads(terminal.run(f"host runs {name} --json"))["runs"]
    return [tuple(run[field] for field in fields) for run in reversed(listed)]


def assert_copies_the_day_once(terminal, command, name):
    (terminal.folder / "daily.toml").write_text(JOBS["daily.toml"])
    for _ in ("run", "retry"):
        start(terminal, command)
    assert [folder.name for folder in (terminal.folder / "out").iterdir()] == ["2025-01-30"]
    assert ids(stored(terminal.folder / "out")) == ALL_IDS
    recorded = runs(terminal, "daily", "run_id", "scheduled", "state", "rows_written")
    assert recorded == [(name, name, "complete", 100), (name, name, "complete", 0)]


def test_no_recipe_lacks_a_test():
    counts = {heading: len(recipes(heading)) for heading in GUIDE.sections if recipes(heading)}
    assert counts == {"Scheduled dates": 1, "cron": 1, "Kubernetes CronJob": 2, "Airflow": 1, "DolphinScheduler": 2}
    assert [page.name for page in MANUAL for _ in page.blocks_in("crontab")] == [TUTORIAL.name]


def test_cron(terminal):
    assert_copies_the_day_once(terminal, cron(terminal, recipes("cron")[0], "2025-01-31"), "2025-01-31")


def test_airflow(terminal, monkeypatch):
    airflow = MagicMock()
    for module in ("pendulum", "airflow.sdk", "airflow.providers.standard.operators.bash"):
        monkeypatch.setitem(sys.modules, module, airflow)
    exec(recipes("Airflow")[0], {})
    command = airflow.BashOperator.call_args.kwargs["bash_command"]
    assert_copies_the_day_once(terminal, command.replace("{{ data_interval_end | ds }}", "2025-01-31"), "2025-01-31")


def test_dolphinscheduler(terminal):
    assert_copies_the_day_once(terminal, dolphinscheduler(recipes("DolphinScheduler")[0]), "20250131")


@pytest.mark.parametrize("heading", ["Scheduled dates", "DolphinScheduler"])
def test_a_job_of_datax_gets_the_day_before(terminal, heading):
    reader = {"sliceRecordCount": 1, "column": [{"type": "string", "value": "rows of ${day}"}]}
    content = job(("streamreader", reader), ("streamwriter", {"print": True}))
    (terminal.folder / "datax-job.json").write_text(json.dumps(content))
    command = recipes(heading)[-1]
    printed = start(terminal, dolphinscheduler(command)) if heading == "DolphinScheduler" else terminal.run(command)
    assert "rows of 20250130" in printed
    assert runs(terminal, "datax-job", "state", "rows_written", "parameters") == [("complete", 1, {"day": "20250130"})]


def test_the_crontab_of_the_tutorial_fails_until_the_column_is_wider(terminal):
    mysql_client(terminal)
    terminal.offer("orders.json", JOBS["orders.json"])
    terminal.run(TUTORIAL.blocks_in("sh")[0].text)
    command = cron(terminal, TUTORIAL.blocks_in("crontab")[0].text, "2025-02-01")
    assert "too long for the column" in start(terminal, command, status=1)
    terminal.servers.mysql.sql("ALTER TABLE reports.orders MODIFY city VARCHAR(40)")
    start(terminal, command)
    assert terminal.run("mysql -h 127.0.0.1 -P 3306 -u root -BNe 'SELECT id FROM reports.orders'").split() == ["3", "4"]
    assert runs(terminal, "orders", "scheduled", "state") == [("night-20250201", end) for end in ("failed", "complete")]


def test_kubernetes(terminal, namespace, kubelet):
    cluster = [f"--kubeconfig={namespace.cluster.kubeconfig}", f"--namespace={namespace.name}"]
    install_script(terminal, "kubectl", program("kubectl"), *cluster)
    kubelet.images[f"weir:{host('--version').split()[-1]}"] = Image(HOST, {"WEIR_CACHE": str(CACHE)})
    terminal.offer("nightly.toml", JOBS["nightly.toml"])
    apply, again = recipes("Kubernetes CronJob")

    terminal.run(apply)
    spec = namespace.get("cronjobs", "nightly")["spec"]
    assert (spec["schedule"], spec["timeZone"], spec["concurrencyPolicy"]) == ("0 2 * * *", "Asia/Shanghai", "Forbid")
    # The real clock must start no run beside the test's.
    namespace.request("PATCH", "cronjobs/nightly", {"spec": {"suspend": True}})
    keys = [f"--from-literal={name}={value}" for name, value in terminal.servers.environment.items()]
    namespace.kubectl("create", "secret", "generic", "nightly", *keys)
    terminal.run(again)
    assert kubelet.finish("again-2025-01-31") == "Complete"

    minio = terminal.servers.minio
    files = [key for key in minio.keys("lake", "out/2025-01-30/") if key.endswith(".parquet")]
    assert ids([row for key in files for row in parse(key, minio.read("lake", key))]) == ALL_IDS
    assert runs(terminal, "nightly.toml", "run_id", "state") == [("again-2025-01-31", "complete")]
