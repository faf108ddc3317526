import multiprocessing
import sys
import threading
import time

import pytest
import torch

from v3reg_ros.runtime.stopwatch import Stopwatch
from v3reg_ros.runtime.threads import both, inference, limited


def test_a_limit_ends_with_its_block():
    before = torch.get_num_threads()
    with limited(1):
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == before


def side_by_side(second):
    """The first half waits until the second has begun."""
    begun = threading.Event()
    return both(lambda: begun.wait(30), lambda: begun.set() or second(), wide=True)


def test_two_halves_run_side_by_side_and_pass_their_errors_on():
    with inference(3):
        assert side_by_side(torch.get_num_threads) == (True, 3)
        with pytest.raises(ZeroDivisionError):
            side_by_side(lambda: 1 / 0)
    assert both(threading.get_ident, threading.get_ident) == (threading.get_ident(),) * 2


def test_a_caller_does_not_wait_for_a_helper_that_is_busy():
    begun, done = threading.Event(), threading.Event()

    def meanwhile():
        begun.wait(30)
        idents = both(threading.get_ident, threading.get_ident)
        done.set()
        return idents

    with inference(1):
        assert both(meanwhile, lambda: begun.set() or done.wait(30)) == ((threading.get_ident(),) * 2, True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_a_helper_of_its_own():
    with inference(1):
        side_by_side(int)
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not side_by_side(int)[0]))
        child.start()
    child.join()
    assert child.exitcode == 0


def test_a_stage_within_another_is_counted_once(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([0, 1, 3, 6, 10, 10]).__next__)
    watch = Stopwatch()
    with watch.stage("outer"), watch.stage("inner"):
        pass
    assert watch.timings() == {"inner": 3, "outer": 6, "total": 10}
