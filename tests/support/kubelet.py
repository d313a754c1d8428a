"""A stand-in for the scheduler and the kubelet, which runs the pods of one namespace as plain processes.

Nothing is isolated, and no limit or security context is enforced. Pods share the machine's ports, so 0.0.0.0 in an
argument becomes the pod's address. A process is not number 1, so SIGTERM ends it even if it has no handler.
"""

import base64
import http.client
import itertools
import math
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

from tests.support.kubernetes import ApiError, Namespace
from tests.support.services import wait_until

NODE = "stand-in"
TICK_SECONDS = 0.1
# A real kubelet waits ten seconds before the second restart, and longer each time.
RESTART_SECONDS = 0.5
PROBES = ["startupProbe", "livenessProbe", "readinessProbe"]
# Test runs that share a machine start at different addresses.
ADDRESSES = (f"127.0.{2 + n // 250 % 250}.{1 + n % 250}" for n in itertools.count(os.getpid() * 250))


class Unsupported(Exception):
    """The pod asks for something that the stand-in would otherwise ignore."""


class Missing(Exception):
    """A ConfigMap, a Secret or a key is not there, so the pod stays Pending until it is."""


@dataclass
class Image:
    """`programs` has the executable here for each name in the image that a container's `command` may start with."""

    entrypoint: Path | str
    env: Mapping[str, str] = field(default_factory=dict)
    programs: Mapping[str, Path | str] = field(default_factory=dict)


@dataclass
class Probe:
    """One result. The status is None if no answer came."""

    kind: str
    status: int | None

    @property
    def passed(self) -> bool:
        return self.status is not None and 200 <= self.status < 400


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$$` is `$`, and a reference to an unknown variable stays as it is."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _cores(quantity: str) -> Fraction:
    return Fraction(quantity[:-1]) / 1000 if quantity.endswith("m") else Fraction(quantity)


class Pod:
    """Outlives the API's object. `stdout`, `stderr`, `exit_codes` and `probes` cover all runs of its container."""

    def __init__(self, kubelet: "Kubelet", manifest: Any) -> None:
        self._kubelet, self._namespace = kubelet, kubelet.namespace
        self.manifest = manifest
        self.name: str = manifest["metadata"]["name"]
        self.uid: str = manifest["metadata"]["uid"]
        self.ip = next(ADDRESSES)
        self.folder = kubelet.folder / ".pods" / f"{self.name}-{self.uid[:8]}"
        self.folder.mkdir(parents=True)
        for log in ("stdout", "stderr"):
            (self.folder / log).touch()
        # As last reported to the API server.
        self.phase, self.ready = "Pending", False
        self.exit_codes: list[int] = []
        self.probes: list[Probe] = []
        # What the process was given.
        self.command: list[str] = []
        self.env: dict[str, str] = {}
        self._container = manifest["spec"]["containers"][0]
        self._mounts: dict[str, Path] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._process_lock = threading.Lock()
        self._kill_at = math.inf
        self._deleted = threading.Event()
        self._start_time = _now()
        self._state: dict[str, Any] = {}
        self._last_state: dict[str, Any] = {}
        self._restarts = 0

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.manifest["metadata"].get("labels", {}))

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.manifest["metadata"].get("annotations", {}))

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._process is not None

    def address(self, port: int | str) -> str:
        """As `host:port`. The port may be a name."""
        named = {one.get("name"): one["containerPort"] for one in self._container.get("ports", [])}
        return f"{self.ip}:{named[port] if isinstance(port, str) else port}"

    def rewrite(self, text: str) -> str:
        """Replaces the mount path at the start of each path in the text with the volume's folder."""
        # The test's own folder stays reachable under a volume at /tmp.
        folders = {str(self._kubelet.folder): self._kubelet.folder, **self._mounts}
        paths = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
        pattern = rf"(?:(?<![\w./-])|(?<=file://))(?:{paths})(?![\w.-])"
        return re.sub(pattern, lambda match: str(folders[match[0]]), text)

    def probe(self, kind: str) -> Probe:
        """Asks now. The result counts for nothing."""
        request = self._container[kind]["httpGet"]
        headers = {header["name"]: header["value"] for header in request.get("httpHeaders", [])}
        address, seconds = self.address(request["port"]), self._container[kind]["timeoutSeconds"]
        try:
            with closing(http.client.HTTPConnection(address, timeout=seconds)) as connection:
                connection.request("GET", request["path"], headers={"User-Agent": "kube-probe", **headers})
                response = connection.getresponse()
                response.read()
                return Probe(kind, response.status)
        except (OSError, http.client.HTTPException):
            return Probe(kind, None)

    def send_signal(self, how: signal.Signals) -> None:
        with self._process_lock:
            if self._process is not None:
                os.kill(self._process.pid, how)

    def terminate(self, grace_seconds: float) -> None:
        """For good, as the pod is deleted. A later call can only shorten the grace."""
        self._kill_at = min(self._kill_at, time.monotonic() + grace_seconds)
        self._deleted.set()

    def run(self) -> None:
        self._check_support()
        policy = self.manifest["spec"]["restartPolicy"]
        while not self._deleted.is_set():
            try:
                self._prepare()
            except Missing as missing:
                self._report(self.phase, {"waiting": {"reason": "CreateContainerConfigError", "message": str(missing)}})
                self._deleted.wait(RESTART_SECONDS)
                continue
            ended, unhealthy = self._run_container()
            failed = ended["exitCode"] != 0
            again = policy == "Always" or (policy == "OnFailure" and (failed or unhealthy))
            if self._deleted.is_set() or not again:
                self._report("Failed" if failed else "Succeeded", {"terminated": ended})
                return
            self._last_state = {"terminated": ended}
            self._report("Running", {"waiting": {"reason": "CrashLoopBackOff"}})
            self._deleted.wait(RESTART_SECONDS)
        never_ran = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
        self._report("Succeeded" if self.exit_codes[-1:] == [0] else "Failed", self._last_state or never_ran)

    def _check_support(self) -> None:
        spec, container = self.manifest["spec"], self._container
        asked = [key for key in ("initContainers", "activeDeadlineSeconds", "readinessGates") if key in spec]
        asked += ["a second container"] if len(spec["containers"]) > 1 else []
        asked += ["lifecycle"] if "lifecycle" in container else []
        asked += ["subPathExpr" for mount in container.get("volumeMounts", []) if "subPathExpr" in mount]
        for kind in container.keys() & PROBES:
            request = container[kind].get("httpGet")
            if not request or "host" in request or request["scheme"] != "HTTP":
                asked.append(f"a {kind} other than plain HTTP to the pod")
        if container["image"] not in self._kubelet.images:
            asked.append(f"the image {container['image']}")
        if asked:
            raise Unsupported(f"pod {self.name} needs {', '.join(asked)}")

    def _data(self, resource: str, name: str, optional: bool) -> dict[str, bytes]:
        try:
            found = self._namespace.get(resource, name)
        except ApiError as error:
            if error.status != 404:
                raise
            if optional:
                return {}
            raise Missing(f"{resource}/{name} not found") from None
        texts = found.get("data", {}) if resource == "configmaps" else {}
        encoded = found.get("binaryData" if resource == "configmaps" else "data", {})
        return {k: v.encode() for k, v in texts.items()} | {k: base64.b64decode(v) for k, v in encoded.items()}

    def _key(self, resource: str, name: str, key: str, optional: bool) -> bytes | None:
        value = self._data(resource, name, optional).get(key)
        if value is None and not optional:
            raise Missing(f"{resource}/{name} has no key {key}")
        return value

    def _project(self, folder: Path, resource: str, name: str, source: Any) -> None:
        """The files are links into `..data`, as in a real volume, but they follow no later change."""
        optional = source.get("optional", False)
        files: Mapping[str, bytes | None] = self._data(resource, name, optional)
        if "items" in source:
            files = {item["path"]: self._key(resource, name, item["key"], optional) for item in source["items"]}
        modes = {item["path"]: item["mode"] for item in source.get("items", []) if "mode" in item}
        (folder / "..data").mkdir(parents=True)
        for path, content in files.items():
            if content is not None:
                file = folder / "..data" / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
                file.chmod(modes.get(path, source["defaultMode"]))
        for entry in (folder / "..data").iterdir():
            (folder / entry.name).symlink_to(entry.relative_to(folder))

    def _volume(self, volume: Any) -> Path:
        folder: Path = self.folder / "volumes" / volume["name"]
        if folder.exists():
            return folder
        if source := volume.get("configMap"):
            self._project(folder, "configmaps", source["name"], source)
        elif source := volume.get("secret"):
            self._project(folder, "secrets", source["secretName"], source)
        elif source := volume.get("persistentVolumeClaim"):
            folder = self._kubelet.folder / ".claims" / source["claimName"]
        # Admission adds a volume for the service account's token, which stays empty here.
        elif "emptyDir" not in volume and not volume["name"].startswith("kube-api-access-"):
            raise Unsupported(f"pod {self.name} needs the volume {volume}")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _field(self, path: str) -> str:
        if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
            return (self.labels if match[1] == "labels" else self.annotations).get(match[2], "")
        part, name = path.split(".")
        if part != "status":
            return str(self.manifest[part][name])
        return self.ip if name.startswith("podIP") else "127.0.0.1"

    def _value_from(self, source: Any) -> str | None:
        [(kind, reference)] = source.items()
        if resource := {"secretKeyRef": "secrets", "configMapKeyRef": "configmaps"}.get(kind):
            value = self._key(resource, reference["name"], reference["key"], reference.get("optional", False))
            return None if value is None else value.decode()
        if kind == "fieldRef":
            return self._field(reference["fieldPath"])
        if kind == "resourceFieldRef" and reference["resource"] == "limits.cpu":
            limit = _cores(self._container["resources"].get("limits", {}).get("cpu", "0")) or os.cpu_count() or 1
            return str(math.ceil(limit / (_cores(reference.get("divisor", "0")) or Fraction(1))))
        raise Unsupported(f"pod {self.name} needs a value from {source}")

    def _variables(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        for source in self._container.get("envFrom", []):
            resource, kind = ("secrets", "secretRef") if "secretRef" in source else ("configmaps", "configMapRef")
            data = self._data(resource, source[kind]["name"], source[kind].get("optional", False))
            variables |= {source.get("prefix", "") + key: value.decode() for key, value in data.items()}
        for variable in self._container.get("env", []):
            if "valueFrom" not in variable:
                variables[variable["name"]] = expand(variable.get("value", ""), variables)
            elif (value := self._value_from(variable["valueFrom"])) is not None:
                variables[variable["name"]] = value
        return variables

    def _place_file(self, file: Path, mount_path: str) -> Path:
        """Files that are mounted alone lie to each other as they would in the container."""
        place = self.folder / "root" / mount_path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(file.read_bytes())
        return place

    def _prepare(self) -> None:
        container, image = self._container, self._kubelet.images[self._container["image"]]
        volumes = {volume["name"]: volume for volume in self.manifest["spec"].get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            path = self._volume(volumes[mount["name"]]) / mount.get("subPath", "")
            if not path.exists():
                path.mkdir(parents=True)
            if path.is_file():
                path = self._place_file(path, mount["mountPath"])
            self._mounts[mount["mountPath"].rstrip("/")] = path
        # The image's own variables reach the process, but no `$(NAME)`.
        variables = self._variables()
        self.env = {name: self.rewrite(value) for name, value in {**image.env, **variables}.items()}
        words = [
            self.rewrite(expand(word, variables)).replace("0.0.0.0", self.ip)
            for key in ("command", "args")
            for word in container.get(key, [])
        ]
        if "command" in container:
            self.command = [str(image.programs.get(words[0], words[0])), *words[1:]]
        else:
            self.command = [str(image.entrypoint), *words]

    def _spawn(self) -> "subprocess.Popen[bytes]":
        folder = Path(self.rewrite(self._container.get("workingDir", "")))
        # A runtime makes a missing working folder in the container, so none is made outside the test's.
        if not folder.is_relative_to(self._kubelet.folder):
            folder = self.folder / "root" / str(folder).lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "stdout").open("ab") as out, (self.folder / "stderr").open("ab") as err:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return subprocess.Popen(self.command, cwd=folder, env=self.env, start_new_session=True, **streams)

    def _run_container(self) -> tuple[dict[str, Any], bool]:
        """How it ended, and whether a probe ended it."""
        self._restarts, started_at = len(self.exit_codes), _now()
        try:
            process = self._process = self._spawn()
        except OSError as error:
            with (self.folder / "stderr").open("a") as err:
                print(error, file=err)
            self.exit_codes.append(128)
            return {"exitCode": 128, "reason": "StartError", "message": str(error), "finishedAt": _now()}, False
        try:
            unhealthy = self._supervise(process.pid, {"running": {"startedAt": started_at}})
        finally:
            # A container's other processes end with its first. That is not reaped yet, so its id is still its own.
            with self._process_lock:
                os.killpg(process.pid, signal.SIGKILL)
                code = process.wait()
                self.exit_codes.append(code if code >= 0 else 128 - code)
                self._process = None
        ended = {"exitCode": self.exit_codes[-1], "reason": "Error" if code else "Completed"}
        return {**ended, "startedAt": started_at, "finishedAt": _now()}, unhealthy

    def _supervise(self, pid: int, state: dict[str, Any]) -> bool:
        """Returns when the process has ended or its grace has, with whether a probe failed it."""
        probers = {kind: Prober(self, kind, self._container.get(kind)) for kind in PROBES}
        startup, liveness, readiness = probers.values()
        kill_at, terminating, unhealthy = math.inf, False, False
        self._report("Running", state, ready=bool(startup.verdict and readiness.verdict))
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if not terminating:
                vital = liveness if startup.verdict else startup
                unhealthy = not self._deleted.is_set() and vital.poll() is False
                if unhealthy:
                    kill_at = time.monotonic() + self.manifest["spec"]["terminationGracePeriodSeconds"]
                if terminating := unhealthy or self._deleted.is_set():
                    self.send_signal(signal.SIGTERM)
            if time.monotonic() >= min(kill_at, self._kill_at):
                break
            self._report("Running", state, ready=bool(startup.verdict and readiness.poll()))
            time.sleep(TICK_SECONDS)
        return unhealthy

    def _report(self, phase: str, state: dict[str, Any], ready: bool = False) -> None:
        if (phase, state, ready) == (self.phase, self._state, self.ready):
            return
        container = {
            "name": self._container["name"],
            "image": self._container["image"],
            "ready": ready,
            "started": "running" in state,
            "restartCount": self._restarts,
            "state": state,
            "lastState": self._last_state,
        }
        status = {"phase": phase, "podIP": self.ip, "startTime": self._start_time, "containerStatuses": [container]}
        if ready != self.ready or not self._state:
            conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
            status["conditions"] = [
                {"type": kind, "status": str(holds), "lastTransitionTime": _now()} for kind, holds in conditions.items()
            ]
        # A patch keeps the conditions that others set, such as DisruptionTarget.
        self.request("PATCH", "/status", {"metadata": {"uid": self.uid}, "status": status})
        self.phase, self._state, self.ready = phase, state, ready

    def request(self, method: str, path: str, body: object) -> None:
        """The body names the uid, as a StatefulSet reuses names. It is no error that the pod is gone."""
        try:
            self._namespace.request(method, f"pods/{self.name}{path}", body)
        except ApiError as error:
            if error.status not in (404, 409) and "metadata.uid" not in str(error):
                raise


class Prober:
    """One probe over one run of a container. `verdict` is None until a threshold is reached."""

    def __init__(self, pod: Pod, kind: str, settings: Any) -> None:
        self._pod, self._kind, self._settings = pod, kind, settings
        self._due = time.monotonic() + settings.get("initialDelaySeconds", 0) if settings else math.inf
        self._results: list[bool] = []
        self.verdict: bool | None = None if settings else True

    def poll(self) -> bool | None:
        if time.monotonic() >= self._due:
            result = self._pod.probe(self._kind)
            self._pod.probes.append(result)
            self._results.append(result.passed)
            threshold = self._settings["successThreshold" if result.passed else "failureThreshold"]
            if self._results[-threshold:] == [result.passed] * threshold:
                self.verdict = result.passed
            # A real kubelet also asks more often than the period while a container is not ready.
            eager = self._kind == "readinessProbe" and not self.verdict
            self._due = time.monotonic() + (TICK_SECONDS if eager else self._settings["periodSeconds"])
        return self.verdict


class Kubelet:
    """Pods keep their files under `folder`. A failure of the stand-in itself is raised by `wait` and by `stop`."""

    def __init__(self, namespace: Namespace, folder: Path, images: Mapping[str, Image] | None = None) -> None:
        self.namespace, self.folder = namespace, folder
        self.images = dict(images or {})
        self._pods: dict[str, tuple[Pod, threading.Thread]] = {}
        self._failures: list[Exception] = []
        self._stopping = threading.Event()
        self._thread = self._guarded(self._watch)

    def _guarded(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except Exception as failure:
                self._failures.append(failure)

        return threading.Thread(target=run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        for pod in self.pods():
            pod.terminate(0)
        for _, thread in self._pods.values():
            thread.join()
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures.pop(0)

    def _watch(self) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            manifests = {manifest["metadata"]["uid"]: manifest for manifest in self.namespace.items("pods")}
            for uid in self._pods.keys() - manifests.keys():
                self._pods[uid][0].terminate(0)
            for manifest in manifests.values():
                self._sync(manifest)

    def _sync(self, manifest: Any) -> None:
        metadata = manifest["metadata"]
        uid, grace_seconds = metadata["uid"], metadata.get("deletionGracePeriodSeconds")
        if "nodeName" not in manifest["spec"]:
            binding = {"metadata": {"name": metadata["name"], "uid": uid}, "target": {"kind": "Node", "name": NODE}}
            try:
                self.namespace.request("POST", f"pods/{metadata['name']}/binding", binding)
            except ApiError as error:
                # It was deleted meanwhile.
                if error.status not in (404, 409):
                    raise
            return
        if uid not in self._pods:
            pod = Pod(self, manifest)
            self._pods[uid] = pod, self._guarded(pod.run)
            self._pods[uid][1].start()
        pod, thread = self._pods[uid]
        pod.manifest = manifest
        if grace_seconds is not None:
            pod.terminate(grace_seconds)
        if grace_seconds and not thread.is_alive():
            pod.request("DELETE", "", {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})

    def pods(self, labels: Mapping[str, str] | None = None) -> list[Pod]:
        """All with these labels that were ever bound, oldest first."""
        return [pod for pod, _ in list(self._pods.values()) if (labels or {}).items() <= pod.labels.items()]

    def kill(self, pod: Pod) -> None:
        """As when memory runs out: the container exits with 137, and its restart policy decides what follows."""
        assert pod.running, f"pod {pod.name} has no process"
        pod.send_signal(signal.SIGKILL)

    def wait(self, condition: Callable[[], object], what: str, seconds: float = 120) -> None:
        """Like `wait_until`, but a timeout tells what the pods were doing."""

        def holds() -> object:
            self._raise_failure()
            time.sleep(TICK_SECONDS)
            return condition()

        try:
            wait_until(holds, what, seconds)
        except TimeoutError as timeout:
            for pod in self.pods():
                timeout.add_note(f"{pod.name}: {pod.phase} {pod._state}, exits {pod.exit_codes}\n{pod.stderr[-2000:]}")
            raise

    def finish(self, job: str, seconds: float = 120) -> str:
        """Waits for the end of a Job. Returns `Complete`, or why it failed, such as `BackoffLimitExceeded`."""

        def outcome() -> str:
            conditions = self.namespace.get("jobs", job)["status"].get("conditions", [])
            ends = (one for one in conditions if one["type"] in ("Complete", "Failed") and one["status"] == "True")
            return next((end["reason"] if end["type"] == "Failed" else "Complete" for end in ends), "")

        self.wait(outcome, f"job {job} ends", seconds)
        return outcome()
