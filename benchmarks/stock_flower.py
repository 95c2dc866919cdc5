"""A stock SuperLink and its SuperNodes, over TLS on loopback."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.federation import wait_until
from benchmarks.measure import FEDCT
from benchmarks.ports import free_port
from ldct_core.settings import write_toml
from ldct_server.membership.certificate_authority import new_authority, server_identity

_BIN = Path(FEDCT).parent


@contextmanager
def stock_federation(folder: Path, node_configs: Sequence[str]) -> Iterator[Callable[[Path, str], str]]:
    """Yields a function that runs an app with a run config, and returns what it printed."""

    def environment(role: str) -> dict[str, str]:
        return os.environ | {
            "PATH": f"{_BIN}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(folder / role),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        }

    def start(role: str, program: str, *options: object) -> None:
        with (folder / f"{role}.log").open("ab") as log:
            process = subprocess.Popen(
                [_BIN / program, *map(str, options)], stdout=log, stderr=log, env=environment(role)
            )
        stack.callback(process.wait, 60)
        stack.callback(process.terminate)

    def run(app: Path, config: str) -> str:
        command = [str(_BIN / "flwr"), "run", str(app), "test", "--run-config", config, "--stream"]
        result = subprocess.run(command, env=environment("cli"), capture_output=True, text=True, timeout=280)
        return result.stdout + result.stderr

    def is_listening() -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    authority, identity, port = folder / "ca.pem", folder / "server.pem", free_port()
    (folder / "cli").mkdir(parents=True)
    certificate, key = new_authority()
    authority.write_bytes(certificate)
    identity.write_bytes(server_identity("127.0.0.1", key))
    link_settings = {"address": f"127.0.0.1:{port}", "root-certificates": str(authority)}
    write_toml(folder / "cli" / "config.toml", {"superlink": {"default": "test", "test": link_settings}})
    with ExitStack() as stack:
        tls = "--ssl-certfile", identity, "--ssl-keyfile", identity, "--ssl-ca-certfile", authority
        start("link", "flower-superlink", *tls, "--host", "127.0.0.1", "--port", port)
        wait_until(is_listening, 60)
        for number, config in enumerate(node_configs):
            link = "--root-certificates", authority, "--superlink", f"127.0.0.1:{port}"
            start(
                f"node-{number}",
                "flower-supernode",
                *link,
                "--port",
                free_port(),
                *(["--node-config", config] if config else []),
            )
        yield run
