import os
import pickle
import pickletools
import sys
import time
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from doses import dose_of, rigid_registration, scan

from LungDIRLib import InputError
from LungDIRLib.slicer.worker.client import Worker, WorkerError
from LungDIRLib.slicer.worker.messages import Call, Callback, Finished, Request, send

LAUNCHER = """
import subprocess, sys
print("A launcher's chatter", end="", flush=True)
child = subprocess.Popen([sys.executable, *sys.argv[2:]])
open(sys.argv[1], "w").write(str(child.pid))
child.wait()
"""


def registering(scans):
    return Request(
        "workflows.register.register", {"fixed": scans[0], "moving": scans[1], "progress": Callback(None, False)}
    )


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="looks for the process in /proc")
def test_stopping_ends_a_busy_worker_behind_a_launcher_and_leaves_no_file(scans, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.chdir(scratch)
    worker = Worker([sys.executable, "-c", LAUNCHER, str(tmp_path / "pid")])
    worker.submit(registering(scans))
    while not isinstance(worker.receive(), Call):
        pass
    pid = int((tmp_path / "pid").read_text())
    assert is_running(pid) and pid != worker.pid
    with pytest.raises(WorkerError, match="still running"):
        worker.submit(registering(scans))
    deadline = time.monotonic() + 1
    worker.stop()
    while is_running(pid):
        assert time.monotonic() < deadline
    assert not [name for _, _, names in os.walk(scratch) for name in names]


def test_a_worker_that_is_killed_behind_the_launcher_may_have_run_out_of_memory():
    launcher = "import sys; sys.exit('error: [/Slicer/bin/python-real] exit abnormally - Report the problem.')"
    worker = Worker([sys.executable, "-c", launcher])
    worker.submit(Request("workflows.register.register", {}))
    with pytest.raises(WorkerError, match=r"ended unexpectedly\. It may have run out of memory\.$"):
        while True:
            worker.receive()


def test_private_packages_come_first_and_a_broken_one_is_named(scans, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('this torch is broken')")
    worker = Worker([sys.executable], [tmp_path])
    worker.submit(registering(scans))
    with pytest.raises(WorkerError, match=r"ended unexpectedly.*this torch is broken"):
        while True:
            assert worker.receive() is None
    assert worker.pid is None and not worker.busy


def test_a_missing_interpreter_is_named(tmp_path):
    with pytest.raises(WorkerError, match="absent cannot be started"):
        Worker([str(tmp_path / "absent")]).warm_up()


def test_messages_keep_their_values_and_name_no_version_of_numpy():
    block = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    values, stream = [block, block.T, block[::-1, :, ::2], block > 5, np.float32(1.5), np.float64(2)], BytesIO()
    send(values, stream)
    assert not any("numpy" in text for _, text, _ in pickletools.genops(stream.getvalue()) if isinstance(text, str))
    for sent, received in zip(values, pickle.loads(stream.getvalue()), strict=True):
        np.testing.assert_array_equal(sent, received)


def test_a_refusal_that_may_be_overridden_names_its_option():
    worker, failed = Worker([sys.executable]), rigid_registration(scan("a"), scan("b"), failures=("it folds",))
    worker.submit(
        Request("workflows.propagate.warp_dose", {"dose": dose_of(1), "registration": failed, "side": "fixed"})
    )
    try:
        with pytest.raises(InputError, match=r"^The registration from a to b failed") as refusal:
            while not isinstance(worker.receive(), Finished):
                pass
    finally:
        worker.stop()
    assert refusal.value.options == [("allow_failed", True)]
