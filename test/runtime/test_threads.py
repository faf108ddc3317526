import multiprocessing
import threading
import time

import pytest
import torch

from v3reg_ros.runtime.stopwatch import Stopwatch
from v3reg_ros.runtime.threads import beside, limited


def test_a_limit_ends_with_its_block():
    before = torch.get_num_threads()
    with limited(1):
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == before


def test_work_beside_the_caller_runs_meanwhile_and_passes_its_errors_on():
    go = threading.Event()
    future = beside(lambda: go.wait(30) and torch.get_num_threads(), available=4)
    go.set()
    assert future.result() == 3
    assert beside(lambda: None, available=1).done()
    with pytest.raises(ZeroDivisionError):
        beside(lambda: 1 / 0, available=2).result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_a_helper_of_its_own():
    beside(int, available=1)
    child = multiprocessing.get_context("fork").Process(target=lambda: beside(int, available=2).result(30))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_stage_within_another_is_counted_once(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([0, 1, 3, 6, 10, 10]).__next__)
    watch = Stopwatch(torch.device("cpu"))
    with watch.stage("outer"), watch.stage("inner"):
        pass
    assert watch.timings() == {"inner": 3, "outer": 6, "total": 10}
