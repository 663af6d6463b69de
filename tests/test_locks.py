import tempfile
import threading
import time

import pytest

from pareflow.locks import host_lock


@pytest.fixture(autouse=True)
def _private_host(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_timing_waits_for_other_work_and_later_work_waits_for_timing(caplog):
    caplog.set_level("INFO")
    order = []

    def start(name, exclusive):
        def work():
            with host_lock(exclusive=exclusive):
                order.append(name)

        waiting, thread = len(caplog.records), threading.Thread(target=work)
        thread.start()
        while thread.is_alive() and len(caplog.records) == waiting:
            time.sleep(0.01)
        return thread

    with host_lock(exclusive=False):
        threads = [start("beside", False), start("timing", True), start("later", False)]
        order.append("first ends")
    for thread in threads:
        thread.join()
    assert order == ["beside", "first ends", "timing", "later"]
