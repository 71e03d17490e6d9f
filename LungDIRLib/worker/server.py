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
from typing import IO

from ..errors import InputError
from .messages import GREETING, Failed, Finished, Output, Request, Stage, send


def serve() -> None:
    # The pipes move off the standard streams: a stray print would garble one, and on Windows a pending read of
    # standard input blocks the loading of libraries.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sink.write(b"\n" + GREETING)
    requests: SimpleQueue[Request] = SimpleQueue()
    Thread(target=_listen, args=(source, requests), daemon=True).start()
    import_module("..registration.pipeline", __package__)  # warm before the first click
    with ThreadPoolExecutor(1) as sender:
        while True:
            _answer(requests.get(), lambda message: sender.submit(_send_or_exit, message, sink))


def _listen(source: IO[bytes], requests: SimpleQueue[Request]) -> None:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)  # Slicer has cancelled, quit or crashed


def _send_or_exit(message: object, sink: IO[bytes]) -> None:
    try:
        send(message, sink)
    except Exception:
        traceback.print_exc()
        os._exit(1)  # or Slicer would wait for ever


def _answer(request: Request, reply: Callable[[object], object]) -> None:
    log, warnings = logging.getLogger("LungDIRLib"), BufferingHandler(100)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    try:
        _register(request, reply, warnings.buffer)
    except InputError as error:
        reply(Failed(str(error), input_at_fault=True))
    except Exception as error:
        traceback.print_exc()
        reply(Failed(f"{type(error).__name__}: {error}", input_at_fault=False))
    finally:
        log.removeHandler(warnings)


def _register(request: Request, reply: Callable[[object], object], warnings: list[logging.LogRecord]) -> None:
    from ..registration.pipeline import register_volumes

    def progress(stage: str, done: float) -> None:
        reply(Stage(stage, 0.85 * done))

    result = register_volumes(request.fixed, request.moving, progress=progress, **request.options)
    reply(Output("transform", result.fixed_to_moving))
    if "inverse" in request.outputs:
        reply(Output("inverse", result.moving_to_fixed))
    if "jacobian" in request.outputs:
        reply(Stage("Computing the Jacobian", 0.85))
        reply(Output("jacobian", result.jacobian()))
    if "warped" in request.outputs:
        reply(Stage("Warping", 0.9))
        reply(Output("warped", result.warped()))
    reply(Finished(result.verdict, str(result.device), result.seconds, tuple(w.getMessage() for w in warnings)))
