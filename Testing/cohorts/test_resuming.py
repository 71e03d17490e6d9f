import os
import shutil
from dataclasses import replace

import pytest
import SimpleITK as sitk
from scanners import write_enhanced, write_slices

from LungDIRLib.io.images import read_volume
from LungDIRLib.tools.cohorts import receipts
from LungDIRLib.tools.cohorts.receipts import is_finished, order_of
from LungDIRLib.tools.cohorts.rows import ERROR, LOCKS, PASSED, Task, run_row


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / LOCKS).mkdir()
    task = Task(folder / "p", {"fixed": study / "a.nrrd", "moving": study / "far.nrrd", "method": "rigid"})
    assert run_row(task).status == PASSED
    return task


@pytest.fixture
def task(finished, tmp_path):
    """A finished row, with its inputs and results copied to another place."""
    shutil.copytree(finished.folder.parent, tmp_path / "out")
    copies = {side: tmp_path / f"{side}.nrrd" for side in ("fixed", "moving")}
    for side, path in copies.items():
        shutil.copy(finished.options[side], path)
    return Task(tmp_path / "out" / "p", finished.options | copies)


def change_one_byte(path):
    """Keeps its size and date."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[-2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_row_stays_finished_in_another_place_and_on_another_device(task):
    assert run_row(replace(task, options=task.options | {"device": "cpu"})).reused


@pytest.mark.parametrize(
    "change",
    [
        lambda task: change_one_byte(task.options["moving"]),
        lambda task: task.options.update(fixed=task.options["moving"], moving=task.options["fixed"]),
        lambda task: task.options.update(method="auto"),
        lambda task: task.options.update(fixed_mask=task.options["fixed"]),
        lambda task: change_one_byte(task.folder / "transform.h5"),
        lambda task: (task.folder / "warped.nrrd").unlink(),
        lambda task: (task.folder / "batch.json").write_text("{"),
    ],
)
def test_other_inputs_settings_or_outputs_are_not_a_finished_row(change, task):
    assert is_finished(task.folder, order_of(task.options))
    change(task)
    assert not is_finished(task.folder, order_of(task.options))


def test_another_version_starts_again(task, monkeypatch):
    monkeypatch.setattr(receipts, "__version__", "0")
    assert not is_finished(task.folder, order_of(task.options))


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr", "a.hdr"])
def test_voxels_beside_their_header_count(name, study, tmp_path):
    sitk.WriteImage(sitk.ReadImage(study / "a.nrrd"), tmp_path / name)
    before = order_of({"fixed": tmp_path / name})
    change_one_byte(max(tmp_path.iterdir(), key=lambda path: path.stat().st_size))
    assert order_of({"fixed": tmp_path / name}) != before


def test_only_the_chosen_series_of_a_folder_counts(study, tmp_path):
    scan, chosen = read_volume(study / "a.nrrd").cropped((slice(8),) * 3), {"fixed": tmp_path / "ct::1"}
    slices = sorted(write_slices(tmp_path / "ct", scan, SeriesNumber=1).iterdir())
    before = order_of(chosen)
    write_enhanced(tmp_path / "ct" / "4d", {0: scan, 50: scan})
    assert order_of(chosen) == before
    assert order_of({"fixed": tmp_path / "ct::0%"}) != order_of({"fixed": tmp_path / "ct::50%"})
    change_one_byte(slices[3])
    assert order_of(chosen) != before


def test_a_row_that_fails_now_keeps_its_earlier_result(task):
    task.options["moving"].write_text("no image")
    before = {path.name: path.read_bytes() for path in task.folder.iterdir()}
    assert run_row(task).status == ERROR
    assert {path.name: path.read_bytes() for path in task.folder.iterdir()} == before


def test_what_a_kill_left_is_cleared_and_the_users_files_stay(task):
    (task.folder / "summary.json").unlink()
    (task.folder / ".unfinished-x").mkdir()
    (task.folder / "notes.txt").write_text("mine")
    outcome = run_row(task)
    assert outcome.status == PASSED and not outcome.reused
    assert (task.folder / "notes.txt").exists() and not (task.folder / ".unfinished-x").exists()


def test_a_strangers_file_is_not_overwritten(task):
    for name in ("summary.json", "batch.json"):
        (task.folder / name).unlink()
    assert "would be overwritten" in run_row(task).message


def test_a_worker_that_does_not_see_the_folder_writes_nothing(task, tmp_path):
    assert "shared file system" in run_row(replace(task, folder=tmp_path / "elsewhere" / "p")).message
    assert not (tmp_path / "elsewhere").exists()
