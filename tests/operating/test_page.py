"""The status page and its API."""

import json
import re
import time

import pytest
from selenium.webdriver.common.by import By

from tests.support.failures import OFTEN, while_running
from tests.support.jobs import DISCARD, generate, terminal
from tests.support.services import wait_until
from tests.support.watching import TOKEN, Watched

MARKUP = "<img src=x onerror=alert(1)>"
CHANGES = [("POST", "/api/pause"), ("POST", "/api/resume"), ("PUT", "/api/throttle"), ("DELETE", "/api/throttle")]


@pytest.fixture
def slow(weir):
    """It rejects its second row, whose name is markup."""
    query = f"SELECT id, name, 10 / (id - 2) AS n FROM (SELECT id, '{MARKUP}' AS name FROM input)"
    transforms = [
        {"connector": "sql", "query": f"SELECT id, '{MARKUP}secret' AS name FROM input"},
        {"connector": "sql", "query": query, "name": MARKUP},
    ]
    keys = {"throttle": {"rows_per_second": 200}, "errors": {"max_rows": 5}, "checkpoint": OFTEN}
    return weir.job(name=MARKUP, source=generate(10**9), transform=transforms, sink=DISCARD, **keys)


def await_rest(job):
    counts = [-1]

    def rests():
        time.sleep(0.3)
        counts.append(job.rows_read())
        return counts[-1] == counts[-2]

    wait_until(rests, "no row is read", 20)
    return counts[-1]


def test_the_page_shows_and_steers_a_job(weir, slow, browser):
    job = Watched(weir, slow)
    browser.open(f"http://{job.address}/")
    wait_until(lambda: browser.texts("#reject-list li") and browser.texts("#throughput-chart polyline"), "it is drawn")
    wait_until(lambda: "throttle" in browser.text("#bottleneck"), "the bottleneck is named")
    assert browser.text("#job") == MARKUP and len(browser.texts("#diagram .stage")) == 4
    assert browser.texts("#latency-bar span") and browser.texts("#table-rows tr") and browser.texts("#log-lines li")
    assert "secret" not in browser.text()

    browser.driver.find_element(By.ID, "token").send_keys(TOKEN)
    browser.click("#token-save")
    wait_until(lambda: f"{MARKUP}secret" in browser.text("#reject-list"), "the row is shown")
    browser.click("#pause")
    wait_until(lambda: browser.text("#state").lower() == "paused", "it is paused")
    rows = await_rest(job)
    field = browser.driver.find_element(By.ID, "throttle-rows")
    field.clear()
    field.send_keys("500000")
    browser.click("#throttle-apply")
    browser.click("#resume")
    # The old limit would take eight minutes.
    wait_until(lambda: job.rows_read() > rows + 100_000, "the new limit holds", 60)
    assert browser.texts("img") == [] and browser.errors() == []
    assert all(url.startswith(f"http://{job.address}/") for url in browser.requests() if url.startswith("http"))


def test_changes_and_rows_need_the_token(weir, slow):
    job = Watched(weir, slow)
    while_running(job.process, lambda: job.status()["rejects"], "a row is rejected")
    for method, path in [*CHANGES, ("GET", "/api/rejects")]:
        assert [job.request(method, path, token=token)[0] for token in ("", "wrong", TOKEN[:-1])] == [401] * 3
    assert not any("secret" in job.request("GET", path)[1] for path in ("/api/status", "/metrics"))
    [reject] = json.loads(job.request("GET", "/api/rejects", token=TOKEN)[1])
    assert json.loads(reject["row"]) == {"id": 2, "name": f"{MARKUP}secret"}
    assert job.request("GET", "/api/status", headers={"Host": "other.test"})[0] == 403

    for body in ({"rows_per_second": 0}, {"rows_per_second": -1}, {"rows": 1}, {"bytes_per_second": "lots"}, "x"):
        assert job.request("PUT", "/api/throttle", body, TOKEN)[0] == 400
    assert job.request("PUT", "/api/throttle", {"bytes_per_second": "1KiB"}, TOKEN)[0] == 200
    assert job.status()["throttle"] == {"rows_per_second": None, "bytes_per_second": 1024, "changed": True}
    job.request("DELETE", "/api/throttle", token=TOKEN)
    assert job.status()["throttle"]["rows_per_second"] == 200
    job.request("POST", "/api/pause", token=TOKEN)
    rows = await_rest(job)
    result = job.process.stop(code=4)
    assert result.summary["rows_read"] == rows and TOKEN not in result.stderr


def test_without_a_token_only_a_terminal_is_given_one(weir, slow):
    job = Watched(weir, slow, token="")
    assert [job.request(method, path, token=" ")[0] for method, path in CHANGES] == [403] * 4
    assert "token=" not in job.process.stop().stderr
    with terminal("run", slow, "--listen", 0) as shown:
        assert re.search(r"http://127.0.0.1:\d+/#token=\w{32}", shown.read("read"))
