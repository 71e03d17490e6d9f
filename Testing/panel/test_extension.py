"""Loading, installing and packaging."""

import ast
import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path
from unittest import SkipTest

import pydicom
import pytest
import slicer
from doses import dose_of
from rt import sphere
from standins.application import CHECKOUT
from standins.nodes import add

from LungDIRLib.io.contours import contour_grid, write_contours
from LungDIRLib.io.doses import write_dose
from LungDIRLib.slicer.worker import packages

LOAD = """
import sys
from pathlib import Path

testing, folder, root, *more = sys.argv[1:]
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
sys.path[:0] = [testing, folder]
from standins import application

application.install()
scene = application.new_scene(".")
module = application.load_module(folder)
assert Path(module.LungDIRLib.__file__).parents[1] == Path(root)
"""
SELF_TEST = """
window = application.Window(module)
assert "scipy" not in sys.modules, "the panel would be slow to draw"
module.LungDIRTest().runTest()
window.settle()
assert window.ui.resultBox.visible
"""
QUIT = """
assert not {"torch", "matplotlib", "contourpy", "jinja2"} & set(sys.modules)
window.widget.cleanup()
"""
INSTALL_PYDICOM = """
import numpy, pydicom, slicer

assert (pydicom.__version__, numpy.__version__) == ("2.4.4", "2.0.2")
(series, rs, rd, newer), logic, private = more, module.LungDIRLogic(), module.packages.private_folder()

def pip_install(arguments):
    assert arguments == ["--target", str(private), "--upgrade", "--no-deps", "pydicom>=3,<4"]
    private.mkdir(parents=True)
    for path in Path(newer).glob("pydicom*"):
        (private / path.name).symlink_to(path)

slicer.util.pip_install = pip_install
logic.installPackages()
"""
USE_DICOM = """
from standins.nodes import DicomDatabase

slicer.dicomDatabase = DicomDatabase()
ct, dose = slicer.dicomDatabase.load(scene, Path(series)), logic.loadDose(rd)
assert logic.dvh(dose, rs).rows[0]["mean_gy"] > 1
exported = logic.exportDicom(ct, "out", contours=rs, dose=dose)
assert not exported.notes and pydicom.dcmread(exported.folder / "RTSTRUCT.dcm").PatientID == "A-1"
"""
PINS_OF_5_10 = Path(os.environ.get("LUNGDIR_SLICER_5_10", Path(sys.prefix) / "slicer-5.10"))


def run(*command, cwd, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "Slicer LungDIR ü"
    for folder in ("LungDIR", "LungDIRLib", "Resources"):
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(CHECKOUT / "CMakeLists.txt", copy)
    return copy


@pytest.mark.skipif(not PINS_OF_5_10.is_dir(), reason="needs the packages of Slicer 5.10: see .ci/run")
def test_a_checkout_runs_on_the_packages_of_slicer_5_10_and_without_torch(checkout, series, tmp_path):
    (folder, scan), rs, rd = series[0], tmp_path / "RS.dcm", tmp_path / "RD.dcm"
    write_contours(rs, [sphere(contour_grid(".dcm", scan), (-70, 20, 0), 14)], scan, "RS")
    write_dose(rd, dose_of(2, scan.grid), scan)
    arguments = CHECKOUT / "Testing", checkout / "LungDIR", checkout, folder, rs, rd, Path(pydicom.__file__).parents[1]
    env = os.environ | {"PYTHONPATH": str(PINS_OF_5_10), "HOME": str(tmp_path)}  # the worker starts with them too
    script = LOAD + INSTALL_PYDICOM + SELF_TEST + USE_DICOM + QUIT
    assert "Test passed" in run(sys.executable, "-c", script, *arguments, cwd=tmp_path, env=env)


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("make") and shutil.which("c++")), reason="needs CMake")
def test_cmake_installs_every_file_and_the_installed_layout_runs(checkout, tmp_path):
    (checkout / "LungDIRLib" / "core" / "more.safetensors").touch()
    shipped = {name.removeprefix("LungDIR/") for name in files_in(checkout)} - {"CMakeLists.txt"}
    (checkout / "LungDIRLib" / "__pycache__").mkdir()
    (checkout / "LungDIRLib" / "__pycache__" / "api.pyc").touch()
    build, modules = tmp_path / "build", tmp_path / "installed" / "qt-scripted-modules"
    run("cmake", "-S", checkout, "-B", build, f"-DSlicer_DIR={CHECKOUT / 'Testing' / 'standins'}", cwd=tmp_path)
    run("cmake", "--install", build, "--prefix", modules.parent, cwd=tmp_path)
    assert files_in(modules) == shipped
    data = {"report/templates/report.html", "quality/error_model.json", "networks/bundled/gdl-fire.safetensors"}
    assert {f"LungDIRLib/{name}" for name in data} <= shipped
    assert "py_LungDIR.py" in run("ctest", "-N", cwd=build)

    extension = dict(line.split("=", 1) for line in (build / "extension.txt").read_text("utf-8").splitlines())
    entry = json.loads((CHECKOUT / f"{extension['NAME']}.json").read_text())
    assert entry["build_dependencies"] == [extension["DEPENDS"]] and entry["scm_url"] == extension["HOMEPAGE"]
    for picture in (extension["ICONURL"], extension["SCREENSHOTURLS"]):
        assert (CHECKOUT / picture.removeprefix(f"{entry['scm_url']}/")).is_file()

    shutil.rmtree(checkout)
    said = run(
        sys.executable, "-I", "-c", LOAD + SELF_TEST + QUIT, CHECKOUT / "Testing", modules, modules, cwd=tmp_path
    )
    assert "Test passed" in said


def test_dropping_the_folder_on_slicer_would_find_one_module():
    assert not (CHECKOUT / "__init__.py").exists()
    (file,) = (CHECKOUT / "LungDIR").glob("*.py")
    classes = {node.name: node for node in ast.parse(file.read_text("ascii")).body if isinstance(node, ast.ClassDef)}
    assert [base.id for base in classes[file.stem].bases] == ["ScriptedLoadableModule"]


def test_sample_data_loads_the_phantom_into_the_panel(module, window):
    description = types.SimpleNamespace()
    module.LungDIR(description)
    assert description.categories == ["Registration"] and description.icon.availableSizes()
    for name in ("title", "contributors", "helpText", "acknowledgementText"):  # as Slicer's generic test asks
        assert getattr(description, name), name
    sys.modules["SampleData"].added.clear()
    slicer.app.start()
    sys.modules["SampleData"].added["BreathingPhantom"](None)
    assert window.ui.fixedSelector.currentNode().GetName() == "phantom-exhale" and window.ui.registerButton.enabled
    assert window.ui.movingLandmarksSelector.currentNode().GetNumberOfControlPoints() == 20


@pytest.mark.parametrize(
    ("torch", "private"), [((2, 13), ["safetensors"]), ((2, 2), ["safetensors", "numpy==1.26.4", "scipy==1.13.1"])]
)
def test_packages_are_installed_only_on_consent_and_apart(torch, private, window, scene, scans, monkeypatch):
    installed, answers, pip = {"numpy": (2, 4), "pydicom": (3, 0)}, [True, False], []

    def install_torch(askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
        installed["torch"] = torch

    extension = types.SimpleNamespace(PyTorchUtilsLogic=lambda: types.SimpleNamespace(installTorch=install_torch))
    monkeypatch.setitem(sys.modules, "PyTorchUtils", extension)
    monkeypatch.setattr(packages, "_version", lambda name: installed.get(name, ()))
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda text: answers.pop())
    monkeypatch.setattr(slicer.util, "pip_install", pip.append)
    nodes = [add(scene, scan) for scan in scans]
    window.choose(window.ui.fixedSelector, nodes[0])
    window.choose(window.ui.movingSelector, nodes[1])
    window.widget.enter()
    with pytest.raises(RuntimeError, match="installPackages"):
        window.widget.logic.register(*nodes)
    window.register()
    assert "Nothing was installed" in window.ui.statusLabel.text and not pip and "torch" not in installed
    window.register()
    assert pip == [
        ["--target", str(packages.private_folder()), "--upgrade", "--no-deps", *private],
        ["--target", str(packages.writing_folder()), "--upgrade", "contourpy", "matplotlib", "Jinja2", "numpy==2.4.*"],
    ]
    assert str(packages.private_folder()) not in sys.path


@pytest.mark.parametrize(("agrees", "words"), [(True, "Save your work, restart Slicer"), (False, "was not installed")])
def test_the_first_install_neither_quits_nor_claims_success(agrees, words, logic, monkeypatch):
    def install(name, restart=True, update=False):
        assert name == "PyTorch" and not restart, "Slicer would quit without asking to save"
        return agrees

    manager = types.SimpleNamespace(installExtensionFromServer=install)
    monkeypatch.setattr(slicer.app, "extensionsManagerModel", lambda: manager, raising=False)
    monkeypatch.setattr(packages, "_version", lambda name: ())
    monkeypatch.setattr(packages.shared_worker(), "stop", lambda: None)
    with pytest.raises(packages.NotInstalled, match=words):
        logic.installPackages()


def test_without_packages_reload_and_test_says_so_and_does_not_fail(module, scene, monkeypatch, capsys):
    monkeypatch.setattr(packages, "_version", lambda name: ())
    try:
        module.LungDIRTest().runTest()
    except SkipTest:
        pytest.fail("Slicer shows any exception as a failure")
    assert capsys.readouterr().out.startswith("Not run. Packages are missing")
