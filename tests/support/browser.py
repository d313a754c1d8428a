"""Headless Chromium, for pages on loopback."""

import json
import os
from pathlib import Path
from typing import Any, Self

from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.options import BaseOptions

from tests.support.tools import tool

FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--remote-debugging-pipe",
    # The flags above leave some of its own requests on. This fails those, and a page's, before any lookup.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.*",
    # It refuses to run as root with its sandbox.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    """A context manager. `driver` is Selenium's. Pages are opened by address, since no host name resolves."""

    driver: WebDriver

    def __init__(self, folder: Path, width: int = 1280, height: int = 800) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._size = width, height
        self._errors: list[str] = []
        self._requests: list[str] = []

    def __enter__(self) -> Self:
        home = tool("chromium")
        programs = home / "usr/lib/chromium"
        options = Options()
        options.binary_location = str(programs / "chromium")
        options.arguments.extend([*FLAGS, "--window-size={},{}".format(*self._size)])
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
        # The override in Options is deprecated for a setting that this driver does not take.
        BaseOptions.ignore_local_proxy_environment_variables(options)
        libraries = [*home.glob("usr/lib/*-linux-gnu"), *home.glob("usr/lib/*-linux-gnu/pulseaudio")]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
        # With both programs named, Selenium downloads nothing.
        service = Service(str(programs / "chromedriver"), env=env, log_output=str(self.folder / "log"))
        self.driver = WebDriver(options, service)
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.quit()

    def open(self, url: str) -> None:
        """Returns when the page has loaded, which may be before its scripts have fetched anything."""
        self.driver.get(url)

    def texts(self, selector: str) -> list[str]:
        """Of the elements that match a CSS selector. Read in one step, as the page may be redrawing them."""
        script = "return Array.from(document.querySelectorAll(arguments[0]), e => e.innerText ?? e.textContent)"
        return list(self.driver.execute_script(script, selector))

    def text(self, selector: str = "body") -> str:
        return "\n".join(self.texts(selector))

    def click(self, selector: str) -> None:
        self.driver.find_element(By.CSS_SELECTOR, selector).click()

    def _drain(self, log: str) -> list[Any]:
        return list(self.driver.execute("getLog", {"type": log})["value"])

    def errors(self) -> list[str]:
        """All so far: calls of console.error, uncaught exceptions, failed requests and breaches of a page's policy."""
        self._errors += [entry["message"] for entry in self._drain("browser")]
        return list(self._errors)

    def requests(self) -> list[str]:
        """Every URL that a page has asked for so far, in order, with those that failed. `data:` URLs are left out."""
        for entry in self._drain("performance"):
            event = json.loads(entry["message"])["message"]
            if event["method"] == "Network.requestWillBeSent":
                self._requests.append(event["params"]["request"]["url"])
            elif event["method"] == "Network.webSocketCreated":
                self._requests.append(event["params"]["url"])
        return [url for url in self._requests if not url.startswith("data:")]

    def screenshot(self, file: Path) -> Path:
        """A PNG of what the window shows."""
        file.write_bytes(self.driver.get_screenshot_as_png())
        return file
