import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ci_gen.cli.signals import stop_on_signals


def test_a_signal_that_another_thread_receives_stops_the_command():
    def receive_signal(stop):
        time.sleep(0.2)  # so that the main thread is asleep, as it is while jobs run
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        return stop.event.wait(20)

    with stop_on_signals() as stop, ThreadPoolExecutor() as pool:
        assert pool.submit(receive_signal, stop).result()
    assert stop.exit_code == 143


def test_the_first_signal_gives_the_exit_code_and_the_handlers_come_back():
    handler = signal.getsignal(signal.SIGINT)
    with stop_on_signals() as stop:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
    assert stop.exit_code == 130
    assert signal.getsignal(signal.SIGINT) is handler


def test_another_signal_with_a_handler_stops_nothing():
    previous = signal.signal(signal.SIGWINCH, lambda *_: None)
    try:
        with stop_on_signals() as stop:
            signal.raise_signal(signal.SIGWINCH)
    finally:
        signal.signal(signal.SIGWINCH, previous)
    assert stop.exit_code is None and not stop.event.is_set()
