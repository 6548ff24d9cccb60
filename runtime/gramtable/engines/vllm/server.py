"""Runs vLLM's own server as the upstream, on a socket that only this user can open."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from socket import AF_UNIX, socket
from tempfile import TemporaryDirectory

from gramtable.engines.upstream import Upstream
from gramtable.engines.vllm.settings import STRENGTH_FIELD, Settings
from gramtable.engines.writer import COMPLETIONS, Json, Request, Writer
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.errors import Error

_OURS = ("--additional-config", "--logits-processors", "--api-key", "--host", "--port", "--uds", "--served-model-name")


class _Vllm(Upstream):
    """Applies the memory where a local model would, and only while it is the table that vLLM's workers have open."""

    table: PhraseReader
    in_chats: bool

    async def _body(self, request: Request) -> Json:
        body = await super()._body(request)
        given = body["vllm_xargs"] if isinstance(body.get("vllm_xargs"), dict) else {}
        if request.table is self.table and (self.in_chats or request.route == COMPLETIONS or STRENGTH_FIELD in given):
            return body
        return body | {"vllm_xargs": given | {STRENGTH_FIELD: 0}}


@contextmanager
def vllm_upstream(
    table: PhraseReader, settings: Settings, name: str, device: str, options: Sequence[str]
) -> Iterator[Writer]:
    if not find_spec("vllm"):
        raise Error("vLLM is not installed here. Install it as its own manual says, or give another --engine.")
    if taken := next((option for option in options if option.replace("_", "-").startswith(_OURS)), None):
        raise Error(f"gramtable sets vLLM's {taken.partition('=')[0]}. Use its own flags, or run vLLM as --upstream.")
    with TemporaryDirectory(prefix="gramtable-") as private:
        path = str(Path(private, "vllm.sock"))
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(settings.model), "--uds", path]
        command += ["--logits-processors", "gramtable:VLLMLogitsProcessor"]
        command += ["--additional-config", json.dumps({"gramtable": asdict(settings)}), *options]
        with subprocess.Popen(command, env=_environment(device)) as server:
            try:
                _wait_for(server, path)
                upstream = _Vllm("http://localhost/v1", os.environ.get("VLLM_API_KEY"), settings.model, name, path)
                upstream.table, upstream.in_chats = table, bool(settings.methods)
                yield upstream
            finally:
                server.terminate()


def _wait_for(server: subprocess.Popen[bytes], path: str) -> None:
    while server.poll() is None:
        with socket(AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                return
        time.sleep(0.2)
    raise Error("vLLM has stopped. Its own message is above.")


def _environment(device: str) -> dict[str, str]:
    """Leaves one device visible, if one is named. Its number counts among those that are visible now."""
    kind, _, number = device.partition(":")
    if kind == "auto":
        return dict(os.environ)
    from vllm.platforms import current_platform

    if kind != current_platform.device_type:
        raise Error(f"This vLLM runs on {current_platform.device_type}, so it can't use '{kind}'.")
    variable = current_platform.device_control_env_var
    visible = os.environ[variable].split(",") if variable in os.environ else None
    if number and (not number.isdecimal() or (visible and int(number) >= len(visible))):
        raise Error(f"There is no device {number} here. Give another --device.")
    return dict(os.environ) | ({variable: visible[int(number)] if visible else number} if number else {})
