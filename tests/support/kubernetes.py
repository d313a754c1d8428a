"""A real Kubernetes control plane on loopback. It has no nodes: `kubelet.py` runs the pods."""

import http.client
import json
import os
import secrets
import ssl
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.certificates import Authority
from tests.support.kafka import other_ports
from tests.support.services import Service, free_port, wait_until
from tests.support.tools import tool

CONTROLLERS = ["cronjob", "garbagecollector", "job", "serviceaccount", "statefulset"]


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class KubectlError(Exception):
    pass


def program(name: str) -> str:
    return str(tool("kubernetes") / "bin" / name)


class Component(Service):
    def __init__(self, folder: Path, flags: dict[str, object], answers: Callable[[], bool]) -> None:
        """The folder has the program's name."""
        super().__init__(folder)
        self._flags, self._answers = flags, answers

    def command(self) -> list[str]:
        return [program(self.folder.name), *(f"--{name}={value}" for name, value in self._flags.items())]

    def answers(self) -> bool:
        return self._answers()


class Kubernetes:
    """etcd, the API server and CONTROLLERS. Its one user may do everything."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.kubeconfig = folder / "kubeconfig"
        authority = Authority(folder / "tls")
        server, accounts = authority.issue("server"), authority.issue("accounts")
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(authority.ca_file)
        self._token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(authority.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

        self._etcd_port, peer_port = other_ports(2, self.port)
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{peer_port}"
        etcd = {
            "data-dir": folder / "etcd/data",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        api_server = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            # A Service's endpoint may not be on loopback.
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": server.cert_file,
            "tls-private-key-file": server.key_file,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": cluster["server"],
            "service-account-key-file": accounts.cert_file,
            "service-account-signing-key-file": accounts.key_file,
            "service-cluster-ip-range": "10.96.0.0/16",
        }
        controllers = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(CONTROLLERS),
            "leader-elect": "false",
            "secure-port": 0,
        }
        self._components = [
            Component(folder / "etcd", etcd, self._etcd_answers),
            Component(folder / "kube-apiserver", api_server, lambda: self._has("/readyz")),
            Component(folder / "kube-controller-manager", controllers, lambda: self._has_account("default")),
        ]

    def _etcd_answers(self) -> bool:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=60)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def _has(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except (OSError, http.client.HTTPException, ApiError):
            return False
        return True

    def _has_account(self, namespace: str) -> bool:
        return self._has(f"/api/v1/namespaces/{namespace}/serviceaccounts/default")

    def start(self) -> None:
        for component in self._components:
            component.start()

    def stop(self) -> None:
        for component in reversed(self._components):
            component.stop()

    def request(self, method: str, path: str, body: object = None) -> Any:
        media_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media_type}
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self._tls)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {response.status} {answer}")
        return json.loads(answer) if response.getheader("Content-Type") == "application/json" else answer

    def create_namespace(self, name: str) -> "Namespace":
        # `enforce` looks only at pods. `warn` looks at a workload's template too, when that is applied.
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        wait_until(lambda: self._has_account(name), "the namespace has its service account")
        return Namespace(self, name)


@dataclass
class Namespace:
    """It enforces the `restricted` level of Pod Security."""

    cluster: Kubernetes
    name: str

    def kubectl(self, *arguments: object, stdin: str = "") -> str:
        """Returns its output. A failure raises KubectlError, and so does a warning from the server."""
        options = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={self.name}", "--warnings-as-errors"]
        command = [program("kubectl"), *options, *map(str, arguments)]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.cluster.folder)}
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env, timeout=300)
        if result.returncode != 0:
            raise KubectlError(result.stderr)
        return result.stdout

    def apply(self, text: str, *flags: object) -> str:
        """Takes YAML or JSON. An unknown field is an error, but kubectl lets the last of a repeated key win."""
        return self.kubectl("apply", "--validate=strict", "--filename=-", *flags, stdin=text)

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The path starts at the resource, as in `jobs/copy`."""
        resource = path.partition("/")[0]
        group = {"cronjobs": "apis/batch", "jobs": "apis/batch", "statefulsets": "apis/apps"}.get(resource, "api")
        return self.cluster.request(method, f"/{group}/v1/namespaces/{self.name}/{path}", body)

    def get(self, resource: str, name: str) -> Any:
        """Cheap enough to poll, unlike kubectl. The resource is in the plural."""
        return self.request("GET", f"{resource}/{name}")

    def items(self, resource: str) -> list[Any]:
        return list(self.request("GET", resource)["items"])

    def clear(self) -> None:
        """Removes the workloads, so that the controllers spend nothing more on them."""
        for resource in ("cronjobs", "jobs", "statefulsets", "pods"):
            self.request("DELETE", resource, {"propagationPolicy": "Background", "gracePeriodSeconds": 0})
