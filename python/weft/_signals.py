"""Lets Python's signal handlers run during a call of the library, as Ctrl-C needs."""

import threading
from collections.abc import Callable, Generator

from weft._library import Error, StopCheck


def _give_turns(raised: list[BaseException]) -> Generator[bool, None, None]:
    """Python runs the handlers as it resumes this, which is inside the `try`. In a function they
    could run before any `try`, and ctypes would print their exception and drop it."""
    try:
        while True:
            yield False
    except GeneratorExit:
        raise
    except BaseException as exception:
        raised.append(exception)
    yield True


class _Listener:
    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        turns = _give_turns(self.raised)
        next(turns)
        self.should_stop = StopCheck(turns.send)


_NEVER = StopCheck()
_spare: list[_Listener] = []


def call_interruptibly(function: Callable[..., object], *arguments: object) -> None:
    """Adds `should_stop` and its context to the arguments. Raises what a handler has raised."""
    if threading.current_thread() is not threading.main_thread():
        function(*arguments, _NEVER, None)
        return
    listener = _spare.pop() if _spare else _Listener()
    try:
        function(*arguments, listener.should_stop, None)
    except Error:
        if not listener.raised:
            raise
    finally:
        if not listener.raised:
            _spare.append(listener)
    if listener.raised:
        raise listener.raised.pop()
