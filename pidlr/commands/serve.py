"""`pidlr serve`: answer HTTP requests with the exported recommender."""

import atexit
import gc
import os
import signal
import socket
import warnings
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address

lazy import torch
lazy import uvicorn

from pidlr.errors import UnknownNameWarning, UserError
from pidlr.runtime.progress import silence_libraries
lazy from pidlr.serving.recommender import Recommender
lazy from pidlr.serving.server import create_app

TOKEN_VARIABLE = "PIDLR_TOKEN"
MIN_TOKEN_LENGTH = 16


def read_token(host: str) -> str | None:
    """Return the token in the environment. It is required unless `host` is a loopback address."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token and len(token) < MIN_TOKEN_LENGTH:
        raise UserError(f"{TOKEN_VARIABLE} must have at least {MIN_TOKEN_LENGTH} characters.")
    if not token and not ip_address(host).is_loopback:
        raise UserError(
            f"--host {host} is not a loopback address, and reasons reveal a user's history. Set "
            f"{TOKEN_VARIABLE} to a secret, which clients send as `Authorization: Bearer TOKEN`."
        )
    return token or None


def main(options: Namespace) -> None:
    """Serve `options.model` on `options.host` and `options.port` until a signal arrives."""
    token = read_token(options.host)
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UserError("The server needs an extra: pip install 'pidlr[serve]'")
    silence_libraries()
    warnings.simplefilter("ignore", UnknownNameWarning)  # the responses report them
    is_ipv6 = ":" in options.host
    host = f"[{options.host}]" if is_ipv6 else options.host
    recommender = Recommender.load(
        options.model, options.backbone, text_encoder=options.text_encoder, autosave=True
    )
    if not recommender.snapshot.base.reranker_settings["weight"]:
        # Without an LLM, no operation is large enough to repay a thread pool for each request.
        torch.set_num_threads(1)
    app = create_app(recommender, token, host)
    gc.freeze()  # a full collection of the imported modules would stall a request
    atexit.register(gc.unfreeze)  # or extension modules report leaks at exit
    listener = socket.create_server(
        (options.host, options.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    print(f"Serving {options.model} on http://{host}:{listener.getsockname()[1]}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # exit cleanly, as on Ctrl-C
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listener])
