"""The child process: answers one request after another, and ends the moment its input closes."""

import logging
import os
import pickle
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from logging.handlers import BufferingHandler
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any

from ...core import InputError
from .messages import GREETING, Call, Callback, Failed, Finished, Request, send


def serve() -> None:
    """Answer requests on standard input, until it closes."""
    # The pipes move off the standard streams: a stray print would garble one, and on Windows a pending read of
    # standard input blocks the loading of libraries.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sink.write(b"\n" + GREETING)
    inbox: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=(source, inbox), daemon=True).start()
    import_module("LungDIRLib.workflows.register")  # warm before the first click
    with ThreadPoolExecutor(1) as sender:

        def relay(message: Call | Finished | Failed) -> Any:
            sender.submit(_send_or_exit, message, sink)
            return inbox.get() if isinstance(message, Call) and message.waits else None

        Callback.relay = relay
        while True:
            _serve_one(inbox.get(), relay)


def _serve_one(request: Request, relay: Callable[[Finished | Failed], None]) -> None:
    answer = _answer(request)
    if request.answers:
        relay(answer)


def _listen(source: IO[bytes], inbox: SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(pickle.load(source))
    finally:
        os._exit(0)  # Slicer has cancelled, quit or crashed


def _send_or_exit(message: object, sink: IO[bytes]) -> None:
    try:
        send(message, sink)
    except Exception:
        traceback.print_exc()
        os._exit(1)  # or Slicer would wait for ever


def _answer(request: Request) -> Finished | Failed:
    log, warnings = logging.getLogger("LungDIRLib"), BufferingHandler(100)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    try:
        module, _, function = f"LungDIRLib.{request.function}".rpartition(".")
        value = getattr(import_module(module), function)(**request.arguments)
        return Finished(value, tuple(warning.getMessage() for warning in warnings.buffer))
    except InputError as error:
        return Failed(InputError(*error.args))  # without its traceback, which holds on to scans
    except Exception as error:
        traceback.print_exc()
        return Failed(f"{type(error).__name__}: {error}")
    finally:
        log.removeHandler(warnings)
