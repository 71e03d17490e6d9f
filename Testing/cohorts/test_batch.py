import csv
import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from matplotlib.image import imread

from LungDIRLib import InputError
from LungDIRLib.cli.main import main
from LungDIRLib.tools.cohorts import workers
from LungDIRLib.tools.cohorts.batch import run_batch

TABLE = """name;fixed;moving;method;initial;fixed landmarks;moving landmarks;Arm
gone;a.nrrd;missing.nrrd;;;;;A
Müller $1$ 肺;a.nrrd;b.nrrd;;;a.csv;b.csv;=A
../../out;a.nrrd;far.nrrd;Rigid;;;;B
=off;a.nrrd;far.nrrd;rigid;none;;;B
typo;a.nrrd;b.nrrd;fast;;;;B
"""


def table_in(folder):
    return list(csv.DictReader((folder / "summary.csv").read_text(encoding="utf-8-sig").splitlines()))


def statuses(rows):
    return [row["status"] for row in rows]


def shift_in(folder):
    return json.loads((folder / "summary.json").read_text())["rigid_matrix"][0][3]


def command(*arguments):
    return [sys.executable, "-m", "LungDIRLib", "batch", *map(str, arguments)]


def test_bad_pairs_stop_no_other_and_the_summary_tells_each(study, tmp_path, capsys):
    (study / "pairs.csv").write_text(TABLE, encoding="utf-8")
    output = tmp_path / "deep" / "down"
    assert main(["batch", str(study / "pairs.csv"), "-o", str(output)]) == 3
    gone, good, outside, off, typo = rows = table_in(output)
    assert statuses(rows) == ["error", "passed", "passed", "failed checks", "error"]
    assert "missing.nrrd: there is no such file" in gone["message"] and "line 6 has 'fast'" in typo["message"]
    assert "spines do not line up" in off["message"] and (off["name"], good["arm"]) == ("'=off", "'=A")
    tre = json.loads((output / "Müller $1$ 肺" / "summary.json").read_text())["tre"]
    assert float(good["tre_mean_mm"]) == pytest.approx(tre["mean_mm"], abs=1e-4)
    assert tre["mean_mm"] < 1 < 5 < float(good["tre_before_mm"])
    assert shift_in(output / outside["folder"]) == pytest.approx(30, abs=1)
    assert {path.parents[1] for path in tmp_path.rglob("transform.h5")} == {output}
    assert imread(output / "summary.png").std() > 0.05 and "Passed: 2, failed checks: 1" in capsys.readouterr().out


@pytest.mark.slow
def test_a_stopped_batch_resumes_and_options_reach_every_row(rigid_table, tmp_path, capsys):
    arguments = [rigid_table("p1", "p2"), "-o", tmp_path / "out", "--error-map"]
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as batch:
        assert "1/2 'p1': passed" in batch.stderr.readline()
        children = psutil.Process(batch.pid).children()
        batch.terminate()
        batch.communicate()
    assert batch.returncode == 130 and children and not any(child.is_running() for child in children)
    assert statuses(table_in(tmp_path / "out")) == ["passed", "waiting"] and not list(tmp_path.rglob(".unfinished*"))
    written = (tmp_path / "out" / "p1" / "error.nrrd").stat().st_mtime_ns
    assert main(["batch", *map(str, arguments)]) == 0
    assert capsys.readouterr().err.count("kept from an earlier run") == 1
    assert (tmp_path / "out" / "p1" / "error.nrrd").stat().st_mtime_ns == written
    assert all(float(row["expected_error_mean_mm"]) > 1 for row in table_in(tmp_path / "out"))


def kill_workers_on(lock, killed, most, stop):
    """As a system that is short of memory would."""
    while len(killed) < most and not stop.wait(0.01):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if child not in killed and any(file.path == str(lock) for file in child.open_files()):
                    child.kill()
                    killed.append(child)


def test_a_killed_worker_is_replaced_and_a_deadly_pair_given_up(rigid_table, tmp_path):
    output, stop, killed = tmp_path / "out", threading.Event(), {"once": [], "always": []}
    for name, most in (("once", 1), ("always", 9)):
        threading.Thread(target=kill_workers_on, args=(output / ".locks" / name, killed[name], most, stop)).start()
    try:
        rows = run_batch(rigid_table("once", "always", "after"), output, jobs=2)
    finally:
        stop.set()
    assert statuses(rows) == ["passed", "error", "passed"] and "died twice" in rows[1]["message"]
    assert [len(each) for each in killed.values()] == [1, 2] and not (output / "always").exists()


def test_a_result_that_does_not_fit_loses_no_other(study, rigid_table, tmp_path):
    """A limit on the size of files stands in for a full disk: only a rigid result fits."""
    resource, table = pytest.importorskip("resource"), rigid_table("before", "large", "after")
    lines = table.read_text(encoding="utf-8").splitlines()
    table.write_text("\n".join([*lines[:2], lines[2].removesuffix("rigid"), lines[3]]), encoding="utf-8")
    with subprocess.Popen(command(table, "-o", tmp_path / "out")) as batch:
        resource.prlimit(batch.pid, resource.RLIMIT_FSIZE, (2**22, 2**22))
    rows = table_in(tmp_path / "out")
    assert batch.returncode == 3 and statuses(rows) == ["passed", "error", "passed"]
    assert "cannot be written" in rows[1]["message"]
    assert {path.name for path in (tmp_path / "out").glob("*/")} == {".locks", "before", "after"}


@pytest.mark.slow
def test_a_cluster_finishes_although_it_loses_a_worker(rigid_table, tmp_path):
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    output, lost = tmp_path / "out", []

    def lose_a_worker(*_):
        if not lost:
            with distributed.Client(cluster) as client:
                busy = next(address for address, keys in client.processing().items() if keys)
                lost.append(psutil.Process(client.run(lambda: psutil.Process().pid, workers=[busy])[busy]))
            lost[0].kill()

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet, local_directory=tmp_path
    ) as cluster:
        rows = run_batch(rigid_table("a", "b", "c"), output, scheduler=cluster.scheduler_address, on_row=lose_a_worker)
    assert lost and statuses(rows) == ["passed"] * 3
    assert [shift_in(output / name) for name in "abc"] == pytest.approx([30] * 3, abs=1)


def test_a_scheduler_that_is_not_there_is_named(rigid_table, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard, pytest.raises(InputError, match="no Dask scheduler answers"):
        unheard.bind(("127.0.0.1", 0))
        run_batch(rigid_table("a"), tmp_path / "out", scheduler=f"tcp://127.0.0.1:{unheard.getsockname()[1]}")
    assert not (tmp_path / "out").exists()


def test_a_path_that_the_system_refuses_is_only_its_rows_fault(rigid_table, tmp_path):
    table = rigid_table("a")
    table.write_text(f"name,fixed,moving,method\na,{'x' * 300},b,rigid\n")
    (tmp_path / ".locks").mkdir()
    (tmp_path / "summary.csv").touch()
    assert "too long" in run_batch(table, tmp_path)[0]["message"]


def test_neither_the_table_nor_a_strangers_summary_is_overwritten(rigid_table, tmp_path):
    (tmp_path / "summary.png").write_text("mine")
    with pytest.raises(InputError, match="not an earlier output"):
        run_batch(rigid_table("a"), tmp_path)
    with pytest.raises(InputError, match="this input would be overwritten"):
        run_batch(rigid_table("a").rename(tmp_path / "summary.csv"), tmp_path)
