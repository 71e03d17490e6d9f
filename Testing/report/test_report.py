import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import ball, distances, painted, through_itk, voxel_points
from rt import sphere

import LungDIRLib
from LungDIRLib import Result
from LungDIRLib.cli.main import main
from LungDIRLib.core import ImageInfo, Landmarks, Overrides, Transform, Volume, apply_matrix, rigid_matrix
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import in_dicom, write_ct
from LungDIRLib.io.dicom.registration import write_registration
from LungDIRLib.io.images import write_volume
from LungDIRLib.io.itk import transform_to_itk
from LungDIRLib.quality.landmarks import LandmarkPairs, landmark_errors
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.registration.guidance.guides import GuideContour, GuidePoint, Guides
from LungDIRLib.registration.importing import import_transform
from LungDIRLib.report.figures import rigid_parameters
from LungDIRLib.report.options import ReportOptions, Tolerances
from LungDIRLib.report.pictures import View, box_around
from LungDIRLib.report.wording import CHECK_TITLES
from LungDIRLib.tools.simulation.faults import with_bump
from LungDIRLib.workflows.register import RegistrationRun, measured

NAME = '<script>alert("GTV")</script> & ü'
PATIENT = {"PatientName": "Probe^Phantom", "PatientID": "ID-4711", "SeriesInstanceUID": "2.25.4711"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(registration, phantom):
    named = replace(registration.fixed, name="/scans/Probe/exhale.nrrd", dicom=PATIENT)
    points = phantom.landmarks(5)["vessel"]
    pairs = LandmarkPairs((NAME, *"bcde"), points, phantom.exhale_to_inhale(points), "label")
    tre, grid = landmark_errors(pairs, registration.fixed_to_moving), named.grid
    tumour = np.mean(phantom.landmarks(1000)["tumour"], axis=0)
    options = ReportOptions(
        (sphere(grid, tumour, 12, NAME), sphere(grid, (60, 0, 40), 10, "Missed"), sphere(grid, tumour, 0, "Empty")),
        (sphere(grid, phantom.tumour_centre_mm, 12, NAME), sphere(grid, (60, 0, 60), 10, "missed")),
        points=Landmarks(np.array([[10.0, 20, 30]]), ("Carina",)),
    )
    settings = {"fixed_mask": "/scans/Probe/m.nrrd", "patient": "the IDs agree"}
    return RegistrationRun(replace(registration, fixed=named), tre, settings).reviewed(options)


def test_the_page_is_whole_and_users_names_stay_text(run):
    page = Page(run.report.html)
    assert len(page.links) == 15 + 6 * len(run.summary["report"]["places"])
    assert all(link.startswith("data:image/") for link in page.links)
    assert not page.tags & {"script", "link"} and NAME in page.text and NAME not in run.report.html
    assert all(word in page.text for word in ("TG-132", "Signature", "SHA-256", "Probe^Phantom", "ID-4711"))


def test_the_page_and_the_summary_hold_the_same_figures(run, tmp_path):
    (result := Result(run)).save(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    report, text = summary["report"], Page((tmp_path / "report.html").read_text(encoding="utf-8")).text
    for test in report["tests"]:
        shown = re.search(re.escape(test["name"]) + r"(?: \(.*?\))?([\d.]+) ", text)[1]
        assert float(shown) == pytest.approx(test["value"], abs=0.005)
    tumour, missed = report["contours"]
    assert tumour["dice"] > 0.8 > missed["dice"] and tumour["mean_distance_mm"] < 2 < 3 < missed["mean_distance_mm"]
    assert [test["name"] for test in report["tests"] if not test["passed"]] == [t["name"] for t in report["tests"][-2:]]
    # A numerical inverse would return to within a few hundredths of a millimetre.
    assert 3 * summary["figures"]["round_trip_mm"] < report["inverse_consistency"]["mean_mm"] < 1
    error = sitk.ReadImage(tmp_path / "error.nrrd")
    assert error.GetSize() == result.warped.GetSize() and error.GetOrigin() == result.warped.GetOrigin()
    at = error.EvaluateAtPhysicalPoint(run.tre.pairs.fixed[0].tolist())
    assert at == pytest.approx(report["landmarks"][0]["expected_mm"], abs=0.1)
    Result(replace(run, error_map=None, report=None)).save(tmp_path)
    assert not (tmp_path / "report.html").exists() and not (tmp_path / "error.nrrd").exists()


def test_the_page_opens_with_its_conclusion_and_pictures_each_target_and_point(run, phantom):
    text, places = Page(run.report.html.partition("<body>")[2]).text, run.summary["report"]["places"]
    order = [text.index(words) for words in ("Not reviewed", "Needs attention", "Findings", "Scans", "Point Carina")]
    assert order == sorted(order) and "Dice, worst contour (Missed)" in text[: order[2]]
    assert [place["name"] for place in places] == [NAME, "Missed", "missed of the moving scan", "Carina"]
    assert distances(places[0]["moving_mm"], phantom.tumour_centre_mm) < 1.5
    assert not any(check.name in text for check in run.registration.verdict.checks)
    assert all(CHECK_TITLES[check.name] in text for check in run.registration.verdict.checks)


@pytest.mark.parametrize("flips", [np.s_[:, :, :], np.s_[::-1, :, ::-1]])
def test_a_view_is_radiological_and_its_contours_and_colours_are_in_place(scans, flips):
    centre, left_and_up = np.array([-40.0, 10, 20]), np.array([20, 0, 30])
    dark = replace(scans[0], array=np.full(scans[0].grid.shape, -1000)).cropped(flips)
    spot = painted(dark, ball(centre + left_and_up, 8), 400)
    drawn = sphere(scans[0].grid, centre + 2 * left_and_up, 8)
    view = View.through(centre, spot, box_around(centre, 160)).overlaid(spot, lambda points: points + 2 * left_and_up)
    axial, coronal, _ = view.outlined([drawn], lambda points: points + left_and_up).pictures
    middle, offset = np.array(coronal.plane.centre), np.array([20, -30]) * coronal.plane.size[0] / 160
    green, magenta = (coronal.rgb[tuple((middle + sign * offset).round().astype(int)[::-1])] for sign in (1, -1))
    assert green.tolist() == [0, 1, 0] and magenta.tolist() == [1, 0, 1] and not axial.outlines
    radii = distances(coronal.outlines[0].lines[0], middle + offset) * 160 / coronal.plane.size[0]
    assert coronal.plane.letters == "RLSI" and np.abs(radii - 8).max() < 1.3


def test_the_shifts_and_angles_rebuild_the_matrix_by_the_stated_convention():
    matrix, centre = rigid_matrix((0.3, -0.2, 0.5), (40, -7, 12)), np.array([5.0, -60, 300])
    stated = rigid_parameters(matrix, centre)
    euler = sitk.Euler3DTransform(centre.tolist(), *np.radians(stated["angles_degrees"]), stated["shift_mm"])
    euler.SetComputeZYX(True)  # about x first, then y, then z
    points = 100 * np.eye(3)
    assert distances(through_itk(euler, points), apply_matrix(matrix, points)).max() < 1e-6


def test_guides_are_listed_and_are_no_evidence(run):
    pairs, grid = run.tre.pairs, run.registration.fixed.grid
    here, there = sphere(grid, (60, 0, 40), 10, "Cord"), sphere(grid, (60, 0, 60), 10, "cord")
    points = [GuidePoint("Clip", tuple(pairs.fixed[0]), tuple(pairs.moving[0]))]
    guided = replace(
        run.registration,
        guides=Guides(tuple(points), (GuideContour(here, there),)),
        corrected_from={"path": "/scans/Probe/earlier", "transform_sha256": "0123456789abcdef"},
    )
    options = ReportOptions((here,), (there,), anonymous=True)
    report = replace(run, registration=guided, tre=measured(guided, pairs)).reviewed(options).report
    text, tests = Page(report.html).text, {test["name"]: test for test in report.summary["report"]["tests"]}
    assert "Dice, worst contour" not in tests and text.count("used as a guide, so no evidence") == 2
    others = distances(run.tre.after[1:], 0).mean()
    assert tests["Landmark error, mean of 4"]["value"] == pytest.approx(others) and "Guide Clip" in text
    corrected = "Corrected by hand: 1 guide point; the guide contours of Cord"
    assert corrected in text[: text.index("The reviewer decides")] and "0123456789ab" in text and "Probe" not in text
    assert SpatialRegistration.of(guided).authorize(Overrides()).corrected == corrected


def test_identifiers_can_be_left_out_and_tolerances_are_settings(run, phantom):
    strict = run.reviewed(ReportOptions(tolerances=Tolerances(landmark_mm=0.01), anonymous=True)).report
    assert not re.search("Probe|4711|phantom-inhale", Page(strict.html).text)
    [lesion] = strict.summary["report"]["places"]  # no target was given
    assert lesion["kind"] == "lesion" and distances(lesion["moving_mm"], phantom.tumour_centre_mm) < 2
    assert [test["name"][:8] for test in strict.summary["report"]["tests"] if not test["passed"]] == ["Landmark"]


def test_no_file_of_an_anonymous_report_names_the_patient_or_an_input(registration, scans, tmp_path):
    (inputs := tmp_path / "Probe-inputs").mkdir()
    for side, scan in zip(("fixed", "moving"), scans, strict=True):
        named = identified(replace(ImageInfo.of(scan), dicom={"PatientName": "Probe^Phantom", "PatientID": "ID-4711"}))
        write_ct(inputs / side, scan, named, "Probe", scanner={})
    sitk.WriteTransform(transform_to_itk(registration.fixed_to_moving), inputs / "Probe.h5")
    ball = distances(voxel_points(scans[1].grid), (-70, 10, 30)) < 12
    write_volume(inputs / "Probe.nrrd", Volume(ball.astype(np.uint8), scans[1].grid))
    (points := inputs / "Probe.csv").write_text("label,x,y,z\na,-70,0,-30\n")
    options = "--moving-contours", inputs / "Probe.nrrd", "--fixed-landmarks", points, "--moving-landmarks", points
    given = inputs / "fixed", inputs / "moving", inputs / "Probe.h5"
    assert main(list(map(str, ("report", *given, "-o", tmp_path / "out", "--anonymous", *options)))) == 0
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert files.keys() == {"error.nrrd", "report.html", "summary.json", "tre.csv"}
    files["report.html"] = re.sub(rb"base64,[\w+/=]+", b"", files["report.html"])
    for secret in (
        "Probe",
        "ID-4711",
        tmp_path.name,
        named.dicom["SeriesInstanceUID"],
        named.dicom["StudyInstanceUID"],
    ):
        assert [name for name, content in files.items() if secret.encode() in content] == []


def test_a_fault_and_a_fold_in_another_systems_reg_show_at_their_places(registration, scans, scan_files, tmp_path):
    fault, fold = np.array([-70, 10, 30]), np.array([70, 20, 20])
    spoilt = with_bump(with_bump(registration.fixed_to_moving, fault, (3, 0, 4), 10), fold, (14, 0, 0), 5)
    write_registration(tmp_path / "REG.dcm", spoilt, *in_dicom(SpatialRegistration.of(registration)))
    labels = sum(n * (distances(voxel_points(scans[0].grid), place) < 12) for n, place in ((1, fault), (2, fold)))
    write_volume(tmp_path / "labels.nrrd", Volume(labels.astype(np.uint8), scans[0].grid))
    options = "-o", tmp_path / "out", "--fixed-contours", tmp_path / "labels.nrrd"
    main([str(argument) for argument in ("report", *scan_files, tmp_path / "REG.dcm", *options)])
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["settings"]["method"] == "external" and summary["report"]["weights"] is None
    assert min(distances(alarm["centre_mm"], fault) for alarm in summary["error_map"]["alarms"]) < 5
    assert 4 < sitk.ReadImage(tmp_path / "out" / "error.nrrd").EvaluateAtPhysicalPoint(fault.tolist()) < 6.5
    pictured = [place["centre_mm"] for place in summary["report"]["places"] if place["kind"] == "finding"]
    assert pictured == [finding["centre_mm"] for finding in summary["findings"]]
    assert "Imported transform" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    *_, at_fault, at_fold = summary["report"]["structures"]
    assert at_fault["folded_percent"] == 0 < at_fold["folded_percent"] and at_fold["jacobian"]["min"] < 0
    assert at_fault["inverse_consistency"]["max_mm"] > 4 and not summary["report"]["within_tolerances"]


def test_a_foreign_field_keeps_its_meaning_in_another_frame(registration, scans):
    matrix, grid = rigid_matrix((0, 0, 0.05), (200, -30, 100)), scans[0].grid.cropped(np.s_[::-1, :, ::-1])
    true, nodes = replace(registration.fixed_to_moving, rigid=matrix), voxel_points(grid)
    foreign = Transform(np.eye(4), np.moveaxis(true.map_points(nodes) - nodes, -1, 0).astype(np.float32), grid)
    adopted = import_transform(scans[0], replace(scans[1], grid=scans[1].grid.moved(matrix)), foreign, device="cpu")
    body = nodes[scans[0].array[::-1, :, ::-1] > -500][::50]
    assert (
        adopted.verdict.passed
        and distances(adopted.fixed_to_moving.map_points(body), true.map_points(body)).mean() < 0.1
    )
    with pytest.raises(LungDIRLib.InputError, match="nowhere near"):
        import_transform(*scans, Transform.from_matrix(rigid_matrix((0, 0, 0), (0, 0, 900))), device="cpu")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--report", "--tolerance", "dise=0.5"], "Unknown tolerance 'dise'"),
        (["--report", "--tolerance", "dice=80"], "from 0 to 1"),
        (["--report", "--moving-contours", "none.nrrd"], "no such file"),
        (["--anonymous"], "--report"),
        (["--report", "--report-points", "far.csv"], "the point 'far' lies outside"),
    ],
)
def test_bad_report_options_are_refused_before_any_work(options, cause, scan_files, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "far.csv").write_text("label,x,y,z\n" + "near,-70,0,0\n" * 3 + "far,0,0,900\n")
    assert main(["register", *map(str, scan_files), "-o", str(tmp_path / "out"), *options]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message and not (tmp_path / "out").exists()
