"""Signals as a flag, so that a process stops at a safe point rather than wherever it happens to be."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupt:
    """The signals received so far. True once there is one."""

    def __init__(self) -> None:
        self.received: list[signal.Signals] = []

    def __bool__(self) -> bool:
        return bool(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received.append(signal.Signals(number))


@contextmanager
def catch_signals(*extra: signal.Signals) -> Iterator[Interrupt]:
    """Catch Ctrl-C, SIGTERM, a closed terminal and `extra`. Off the main thread, Python allows none of this."""
    interrupt = Interrupt()
    wanted = [signal.SIGINT, signal.SIGTERM, *extra]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks to outlive the terminal
        wanted.append(signal.SIGHUP)
    on_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, interrupt._note) for number in wanted if on_main}
    try:
        yield interrupt
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
