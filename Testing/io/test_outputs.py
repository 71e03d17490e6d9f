"""No rerun, interruption or second run destroys a user's work or leaves half an output."""

import io
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from LungDIRLib.cli import tools
from LungDIRLib.cli.main import main
from LungDIRLib.core import InputError, Transform
from LungDIRLib.io.itk import write_transform
from LungDIRLib.io.outputs import Output
from LungDIRLib.io.staging import settled

OLD, NEW = {"a": "old a", "sub/b": "old b"}, {"a": "new a", "other/c": "new c"}
KILLED = """
import os, sys
from pathlib import Path
from LungDIRLib.io.outputs import Output
left, replace = int(sys.argv[2]), os.replace
def dying(*paths):
    global left
    replace(*paths)
    if not (left := left - 1):
        os._exit(9)
os.replace = dying
with Output.at(Path(sys.argv[1], "summary.json"), "test").writing({}) as unfinished:
    (unfinished / "a").write_text("new a")
"""


def write(folder, files):
    with Output.at(folder / "summary.json", "test").writing({}) as unfinished:
        for name, text in files.items():
            (unfinished / name).parent.mkdir(exist_ok=True)
            (unfinished / name).write_text(text)


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / "summary.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def kept(folder):
    return {name.partition("/")[2]: text for name, text in held(folder).items() if name.startswith("kept-")}


@pytest.mark.parametrize("name", OLD)
def test_an_edit_is_kept_even_if_it_has_the_same_size_and_date(name, tmp_path, caplog):
    write(tmp_path, OLD)
    before = (tmp_path / name).stat()
    (tmp_path / name).write_text("mine!")
    os.utime(tmp_path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    write(tmp_path, NEW)
    assert kept(tmp_path) == {name: "mine!"} and (tmp_path / "a").read_text() == "new a" and "edited" in caplog.text


def test_an_edit_during_the_run_and_one_of_the_record_are_kept(tmp_path):
    write(tmp_path, OLD)
    record = tmp_path / "summary.json"
    with Output.at(record, "test").writing({}):
        (tmp_path / "a").write_text("mine")
        record.write_text(noted := json.dumps(json.loads(record.read_text()) | {"note": "mine"}))
    assert kept(tmp_path) == {"a": "mine", "summary.json": noted}


def test_checksums_may_lie_apart_from_the_record(tmp_path):
    output = Output(tmp_path / "summary.json", "test", names=("a", "checksums.json"))
    for text in ("first", "second", "third"):
        with output.writing({}) as unfinished:
            (unfinished / "a").write_text(text)
        assert output.is_untouched("a") and "checksums" not in output.record.read_text()
        if text == "second":
            (tmp_path / "a").write_text("mine")
    assert kept(tmp_path) == {"a": "mine"}


def test_a_copy_is_no_edit(tmp_path):
    write(tmp_path / "first", OLD)
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    write(tmp_path / "copy", NEW)
    assert held(tmp_path / "copy") == NEW


def test_without_checksums_all_that_would_change_is_kept(tmp_path):
    write(tmp_path, OLD | {"same": "same"})
    (tmp_path / "summary.json").write_text(json.dumps({"format": "test", "files": [*OLD, "same"]}))
    write(tmp_path, NEW | {"same": "same"})
    assert kept(tmp_path) == OLD


@pytest.mark.parametrize("error", [KeyboardInterrupt, PermissionError])
def test_a_replacement_that_is_stopped_at_any_move_leaves_the_old_files(error, tmp_path, monkeypatch):
    write(tmp_path, OLD)
    replace = Path.replace
    for last in count():
        moves = count()

        def stopping(source, target, moves=moves, last=last):
            replace(source, target)
            if next(moves) == last:
                raise error

        monkeypatch.setattr(Path, "replace", stopping)
        try:
            write(tmp_path, NEW)
            break
        except (KeyboardInterrupt, InputError):
            assert held(tmp_path) == OLD and Output(tmp_path / "summary.json", "test").is_untouched()
    assert last == 7 and held(tmp_path) == NEW


@pytest.mark.parametrize("moves", [2, 5, 6])
def test_whoever_comes_after_a_kill_finds_the_old_files_and_nothing_hidden(moves, tmp_path):
    write(tmp_path, OLD)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(moves)], check=False).returncode == 9
    with settled(tmp_path):
        assert Output(tmp_path / "summary.json", "test").is_untouched()
    assert held(tmp_path) == OLD


def test_runs_on_one_folder_do_not_mix(tmp_path):
    write(tmp_path, OLD)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: write(tmp_path, dict.fromkeys("abcdef", str(run))), range(12)))
    assert held(tmp_path) in [dict.fromkeys("abcdef", str(run)) for run in range(12)]


def test_a_run_under_way_is_left_alone_and_has_ordinary_permissions(tmp_path):
    (plain := tmp_path / "plain").mkdir()
    with Output.at(plain / "summary.json", "test").writing({}) as unfinished:
        (unfinished / "a").write_text("slow")
        write(plain, NEW)
        assert unfinished.stat().st_mode == unfinished.parent.stat().st_mode == plain.stat().st_mode
    assert held(plain) == {"a": "slow"}


def test_a_transform_is_not_begun_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="No space"), Output.at(tmp_path / "a.json", "test").writing({}) as unfinished:
        write_transform(unfinished / "transform.h5", Transform.from_matrix(np.eye(4)))
    assert held(tmp_path) == {}


def test_a_log_that_lacks_letters_or_room_gives_no_traceback(monkeypatch, capsys):
    class Full(io.StringIO):
        def write(self, _):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(tools, "_batch", lambda _: print("P\u0142uco") or 0)
    monkeypatch.setattr(sys, "stdout", log := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["batch", "a", "-o", "b"]) == 0 and log.buffer.getvalue().strip() == rb"P\u0142uco"
    monkeypatch.setattr(sys, "stdout", Full())
    assert main(["batch", "a", "-o", "b"]) == 2 and "No space left" in capsys.readouterr().err
