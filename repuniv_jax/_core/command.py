"""What every command shares: its arguments, its help, and how it fails."""

import atexit
import contextlib
import gc
import io
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, TypeVar

from repuniv_jax._core.errors import InputError, Stopped, explaining_memory_errors, shorten
from repuniv_jax._core.settings import Settings, check_names, describe_fields, fields_of

Options = TypeVar("Options", bound=Settings)

_ASSIGNMENT = re.compile(r"(?:--)?([+-]*[A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_HOW_TO_RESUME = "Run the same command to resume."
_OBJECTS_BETWEEN_SEARCHES = 200_000
_SECONDS_TO_HEAR = 2

_has_heard = threading.Event()


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The positional arguments, and the `key=value` ones."""
    positional, settings = [], {}
    for place, argument in enumerate(arguments):
        match = _ASSIGNMENT.fullmatch(argument)
        if match and not ("." in match[1] and os.path.lexists(argument)):
            name = match[1].replace("-", "_")
            if name in settings:
                raise InputError(f"{name} is given twice. Give it once, as in {name}=a,b.")
            _refuse_spaces(argument, arguments[place + 1 :])
            settings[name] = match[2]
        elif re.match("--|-[A-Za-z]", argument):
            example = shorten(argument.lstrip("-"))
            raise InputError(f"Settings are written key=value, as in {example}=VALUE.")
        else:
            positional.append(argument)
    return positional, settings


def _refuse_spaces(setting: str, following: Sequence[str]) -> None:
    """Notice a `key=value` whose value the shell has split over the following arguments."""
    joined = setting
    for piece in following:
        if "=" in piece or os.path.lexists(piece):
            break
        if joined.endswith((",", "=", "[")) or piece.startswith((",", "]")):
            joined += piece
        elif re.fullmatch(r"[0-9.]+([eE]-?[0-9]+)?[,\]]?", piece):
            joined += f",{piece}"
        else:
            break
    if joined != setting:
        raise InputError(f"A space ends a setting. Write {shorten(joined, 200)}, without spaces.")


def run_command(
    main: Callable[[list[str], Options], int | None], options: type[Options], usage: str
) -> NoReturn:
    """Be a command that takes `key=value` settings, and fails as all of ours do.

    `main` is given the positional arguments and the parsed `options`, whose help follows `usage`.
    It exits with what `main` returns, with 2 on bad input, or with 1 if a file fails.
    """

    def parsing_main(positional: list[str], settings: dict[str, str]) -> int | None:
        check_names(settings, fields_of(options))
        return main(positional, options(**settings))

    run(parsing_main, lambda: f"{usage}\n{describe_fields(fields_of(options))}")


def run(
    main: Callable[[list[str], dict[str, str]], int | None], usage: Callable[[], str]
) -> NoReturn:
    """`run_command`, for a command that parses its own settings."""
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # on Windows, a pipe's encoding lacks most letters
    _stop_on_signals()
    atexit.register(gc.freeze)  # which spares a last, slow search for garbage
    try:
        if {"-h", "--help"} & set(arguments):
            print(usage())
            sys.exit(0)
        with explaining_memory_errors(), collecting_garbage_seldom():
            sys.exit(main(*split_arguments(arguments)))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # Python flushes standard output once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except Stopped as stopped:
        _say_stopped(stopped)
        sys.exit(128 + stopped.signal_number)


def stop_signals() -> list[int]:
    """Those on which to save and stop. Clusters warn a job with the rarer ones.

    One that is ignored, as SIGHUP is under nohup, or that a script handles itself, is left alone.
    """
    rarer = [getattr(signal, x) for x in ("SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, x)]
    handlers = {number: signal.getsignal(number) for number in rarer}
    free = [n for n, x in handlers.items() if x in (signal.SIG_DFL, _stop)]
    return [signal.SIGINT, signal.SIGTERM, *free]


@contextlib.contextmanager
def collecting_garbage_seldom() -> Iterator[None]:
    """JAX and its neighbours make a million lasting objects, and each search goes through them."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _say_stopped(advice: object) -> None:
    with contextlib.suppress(OSError):  # after a hang-up there is no terminal
        print(f"Stopped. {advice}", file=sys.stderr, flush=True)


def _stop(signal_number: int, _: object) -> NoReturn:
    _has_heard.set()
    raise Stopped(signal_number, _HOW_TO_RESUME)


def _stop_on_signals() -> None:
    """Python runs no handler until a compilation returns, which can take minutes. So a thread
    watches too, and ends the process. Every write is atomic, so that loses nothing."""
    reader, writer = socket.socketpair()

    def watch() -> None:
        # While a sweep trains it has a handler of its own, which saves first.
        while signal.getsignal(signal_number := reader.recv(1)[0]) is not _stop:
            pass
        if not _has_heard.wait(_SECONDS_TO_HEAR):
            _say_stopped(_HOW_TO_RESUME)
            os._exit(128 + signal_number)

    for signal_number in stop_signals():
        signal.signal(signal_number, _stop)
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    threading.Thread(target=watch, daemon=True).start()
