"""The child process: answers one request after another, and ends the moment its input closes."""

import logging
import os
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from logging.handlers import BufferingHandler
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any

from ..errors import ConsentError, InputError
from .messages import GREETING, Failed, Finished, Request, send
from .tasks import Channel


def serve() -> None:
    # The pipes move off the standard streams: a stray print would garble one, and on Windows a pending read of
    # standard input blocks the loading of libraries.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sink.write(b"\n" + GREETING)
    inbox: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=(source, inbox), daemon=True).start()
    import_module(".tasks.registration", __package__)  # warm before the first click
    with ThreadPoolExecutor(1) as sender:
        channel = Channel(lambda message: sender.submit(_send_or_exit, message, sink), inbox.get)
        while True:
            _answer(inbox.get(), channel)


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


def _answer(request: Request, channel: Channel) -> None:
    log, warnings = logging.getLogger("LungDIRLib"), BufferingHandler(100)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    try:
        module, _, function = request.task.partition(".")
        value = getattr(import_module(f".tasks.{module}", __package__), function)(channel, **request.arguments)
        channel.send(Finished(value, tuple(warning.getMessage() for warning in warnings.buffer)))
    except ConsentError as error:
        channel.send(Failed(str(error), input_at_fault=True, consent=error.consent))
    except InputError as error:
        channel.send(Failed(str(error), input_at_fault=True))
    except Exception as error:
        traceback.print_exc()
        channel.send(Failed(f"{type(error).__name__}: {error}", input_at_fault=False))
    finally:
        log.removeHandler(warnings)
