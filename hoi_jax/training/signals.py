"""Defers SIGINT and SIGTERM until the training loop has saved a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Records SIGINT and SIGTERM instead of exiting. It has no effect outside the main thread, which receives signals.

    A SIGINT after the first signal raises `KeyboardInterrupt` immediately. A repeated SIGTERM does not, because a
    scheduler and a wrapper script may each send one.

    Yields:
        An event that the first signal sets.
    """
    interrupt = threading.Event()

    def handle_signal(signal_number: int, _: object) -> None:
        if interrupt.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupt.set()

    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield interrupt
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
