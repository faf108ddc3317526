import threading
from types import SimpleNamespace

import pytest

from v3reg_ros.ros.node.worker import Worker


@pytest.mark.parametrize(
    ("urgent", "stall", "done"), [(True, 0.1, [0, 1, 2, 3]), (True, 1, [0, 3]), (False, 0, [0, 3])]
)
def test_a_short_stall_loses_no_urgent_item_and_after_a_long_one_the_newest_wins(monkeypatch, urgent, stall, done):
    now, seen, begun, go, last = [0.0], [], threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr("v3reg_ros.ros.node.worker.time", SimpleNamespace(monotonic=lambda: now[0]))

    def work(item):
        seen.append(item)
        (last if item == 3 else begun).set()
        go.wait(30)

    worker = Worker("tested", work, print, urgent)
    worker.submit(0)
    begun.wait(30)
    for item in (1, 2, 3):
        worker.submit(item)
    now[0] = stall
    go.set()
    last.wait(30)
    worker.stop()
    assert seen == done and worker.dropped == 4 - len(done)
