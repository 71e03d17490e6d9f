from dataclasses import replace

import numpy as np
import pytest
import slicer
from doses import DOSE_GRID, dose_of, ramp, value_at
from helpers import bump_transform, distances, voxel_points
from numpy.testing import assert_allclose
from standins.fixtures import SHIFT
from standins.nodes import add, add_transform, centre_of, column, put_under, save_and_reopen, segmentation, shown_at

from LungDIRLib import InputError, dvh
from LungDIRLib.core import ImageInfo, rigid_matrix
from LungDIRLib.io.contours import open_contours
from LungDIRLib.io.doses import open_dose, write_dose
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.dose.dose import COVERED, Dose, DoseEntry
from LungDIRLib.slicer.mrml.convert import local_volume
from LungDIRLib.slicer.mrml.doses import coverage_of


def gy_at(node, point):
    dose = Dose.of(local_volume(node))
    nearest = dose.grid.to_patient(dose.grid.to_index(point).round())
    return value_at(dose, point), nearest


def ball(scene, ct, centre, **radii):
    far = distances(voxel_points(local_volume(ct).grid), centre)
    return segmentation(scene, ct, **{name: far < radius for name, radius in radii.items()})


def test_a_warped_dose_is_a_dose_to_slicerrt_and_keeps_its_coverage(logic, scene, shifted, tmp_path):
    plan = add(scene, dose_of(ramp, name="plan").volume)
    put_under(add_transform(scene, rigid_matrix((0, 0, 0), (-5, 0, 0))), plan)
    with pytest.raises(InputError, match="does not say which image"):
        logic.warpDose(shifted, plan)
    warped = logic.warpDose(shifted, plan, side="fixed")
    value, point = gy_at(warped, np.array([20, 0, 20]))
    assert value == pytest.approx(ramp(point - SHIFT - [5, 0, 0]), abs=0.01)
    hierarchy = scene.GetSubjectHierarchyNode()
    study = hierarchy.GetItemAncestorAtLevel(hierarchy.GetItemByDataNode(warped), "Study")
    assert warped.GetAttribute("DicomRtImport.DoseVolume") == "1"
    assert hierarchy.GetItemAttribute(study, "DicomRtImport.DoseUnitName") == "GY"
    assert slicer.util.arrayFromVolume(coverage_of(warped)).max() == COVERED

    ball(scene, shifted.settings.moving, np.add(SHIFT, (5, 0, 0)), GTV=12, Lung=70)
    save_and_reopen(scene, tmp_path)
    warped, drawn = slicer.util.getNode("plan on today"), slicer.util.getNode("contours")
    nodes = logic.dvh(warped, drawn, structures=["Lung-GTV"], metrics=["V30Gy"])
    gtv, lung, rest = nodes.rows
    assert gtv["mean_gy"] == pytest.approx(ramp(centre_of(drawn, "GTV") - SHIFT - [5, 0, 0]), abs=0.05)
    assert column(nodes.table, "V30Gy_percent")[0] == pytest.approx(50, abs=8) and gtv["outside_percent"] == 0
    assert lung["outside_percent"] == pytest.approx(100 - 100 * 80**3 / 1000 / lung["volume_ml"], abs=3)
    assert lung["min_gy"] > 5 and rest["volume_ml"] == pytest.approx(lung["volume_ml"] - gtv["volume_ml"])
    curve = nodes.plot.GetNthPlotSeriesNode(0)
    assert curve.GetName() == "GTV" and column(curve.GetTableNode(), curve.GetYColumnName())[0] == 100
    (beyond,) = logic.dvh(warped, ball(scene, slicer.util.getNode("today"), (120, 0, 0), Rib=10)).rows
    assert beyond["mean_gy"] is None and beyond["outside_percent"] == 100
    scene.RemoveNode(coverage_of(warped))
    with pytest.raises(InputError, match="unknown dose would count as 0 Gy"):
        logic.dvh(warped, drawn)


def test_a_dose_under_a_bent_transform_is_measured_where_it_is_shown(logic, scene, shifted_scans):
    plan, drawn = add(scene, dose_of(ramp).volume), ball(scene, add(scene, shifted_scans[0]), (0, 0, 0), GTV=8, Lung=70)
    put_under(add_transform(scene, bump_transform(shifted_scans[0].grid.resized(8), 3, size_mm=9)), plan)
    gtv, lung = logic.dvh(plan, drawn).rows
    moved = shown_at(plan, np.zeros((1, 3)))[0]
    assert abs(ramp(moved) - 30) > 1 and gtv["mean_gy"] == pytest.approx(ramp(centre_of(drawn, "GTV") - moved), abs=0.2)
    assert lung["min_gy"] > 5 and lung["outside_percent"] > 50


def test_courses_are_summed_as_eqd2_and_bad_sums_are_refused(logic, scene, shifted):
    fixed = shifted.settings.fixed
    first = add(scene, dose_of(60, name="first").volume)
    second = add(scene, dose_of(24, DOSE_GRID.moved(rigid_matrix((0, 0, 0), SHIFT)), "second").volume)
    entries = [
        DoseEntry(first, fractions=30, course="1"),
        DoseEntry(second, shifted, "moving", fractions=3, delivered=2, course="2"),
    ]
    total = logic.accumulate(entries, contours=ball(scene, fixed, (0, 0, 0), GTV=12), alphaBeta=["GTV=10", "3"])
    assert total.dvh.rows[0]["mean_gy"] == pytest.approx(60 + 16 * (8 + 10) / (2 + 10), abs=0.02)
    assert gy_at(total.dose, np.full(3, 25))[0] == pytest.approx(60 + 16 * (8 + 3) / (2 + 3), abs=0.02)
    assert gy_at(total.doses[1], np.full(3, 25))[0] == pytest.approx(total.dvh.rows[0]["mean_gy"], abs=0.02)
    assert total.doses[1].GetName().endswith("alpha/beta 10 Gy")
    assert "EQD2" in total.dose.GetName() and column(total.table, "factor") == pytest.approx([1, 2 / 3], abs=1e-3)

    hierarchy = scene.GetSubjectHierarchyNode()
    relative = add(scene, dose_of(99, name="percent").volume)
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "study")
    hierarchy.SetItemAttribute(study, "DicomRtImport.DoseUnitName", "RELATIVE")
    hierarchy.CreateItem(study, relative)
    elsewhere = logic.warpDose(shifted, first, side="fixed")
    before = set(scene.GetNodes())
    for bad, message in (
        ([DoseEntry(first), DoseEntry(first)], "count twice"),
        ([DoseEntry(relative)], "units are RELATIVE"),
        ([DoseEntry(elsewhere), entries[1]], "it was made for today"),
        ([DoseEntry(total.dose), entries[0]], "EQD2 dose and first is physical"),
        ([DoseEntry(first, phase="50%")], "need a 4D result"),
    ):
        with pytest.raises(InputError, match=message):
            logic.accumulate(bad)
    assert set(scene.GetNodes()) == before


def test_an_rtdose_says_its_side_and_is_exported_on_the_other_series(logic, scene, known, series, database, tmp_path):
    fixed, moving = (database.load(scene, folder) for folder, _ in series)
    result = known(fixed, moving, samePatient=True)
    write_dose(tmp_path / "plan.dcm", dose_of(ramp, summation="BEAM"), series[0][1])

    # As SlicerRT leaves it: scaled voxels, and the series' UID on its item.
    imported, hierarchy = add(scene, open_dose(tmp_path / "plan.dcm").volume), scene.GetSubjectHierarchyNode()
    hierarchy.SetItemUID(hierarchy.CreateItem(hierarchy.GetSceneItemID(), imported), "DICOM", "1.2.3")
    database.series["1.2.3"] = [str(tmp_path / "plan.dcm")]
    for plan in (logic.loadDose(tmp_path / "plan.dcm"), imported):
        written = logic.exportDicom(moving, tmp_path / "out", dose=logic.warpDose(result, plan)).folder
        dose = open_dose(written / "RTDOSE.dcm")
        point = dose.grid.to_patient(dose.grid.to_index(SHIFT).round())
        assert value_at(dose, point) == pytest.approx(ramp(point - SHIFT), abs=0.01) and dose.summation == "BEAM"
        assert (
            dose.image_reference.refers_to(series[1][1])
            and dose.image_reference.patient_id == "B-2"
            and not (written / "CT").exists()
        )
        with pytest.raises(InputError, match="it refers to planning, and not to today"):
            logic.exportDicom(moving, tmp_path / "out", dose=plan)


def test_an_rtdose_that_slicer_read_as_an_image_is_refused(logic, scene, series, database, tmp_path):
    write_dose(tmp_path / "plan.dcm", dose_of(1.8, scaling=0.002), series[0][1])
    added, imported = (add(scene, dose_of(900).volume) for _ in range(2))
    added.AddDefaultStorageNode(str(tmp_path / "plan.dcm"))
    hierarchy = scene.GetSubjectHierarchyNode()
    hierarchy.SetItemUID(hierarchy.CreateItem(hierarchy.GetSceneItemID(), imported), "DICOM", "1.2.3")
    database.series["1.2.3"] = [str(tmp_path / "plan.dcm")]
    for node, cause in ((added, "as a plain image"), (imported, "stored values")):
        with pytest.raises(InputError, match=cause):
            logic.accumulate([DoseEntry(node)])


def test_the_adaptive_ct_is_exported_in_the_cone_beams_frame(logic, scene, known, shifted_scans, tmp_path):
    planning, cone_beam = add(scene, shifted_scans[0]), add(scene, shifted_scans[1].cropped(np.s_[:, :, 8:-6]))
    result = known(cone_beam, planning, np.negative(SHIFT))
    with pytest.raises(InputError, match="does not say which image"):
        logic.adaptiveCt(result)
    drawn = ball(scene, planning, (-70, 20, 0), GTV=14)
    adapted = logic.adaptiveCt(result, side="moving", contours=drawn, allowFailed=True)
    assert_allclose(centre_of(adapted.contours, "GTV"), centre_of(drawn, "GTV") + SHIFT, atol=0.5)
    assert adapted.not_seen_ml > 1000

    written = logic.exportDicom(adapted.ct, tmp_path, contours=adapted.contours).folder
    ct, frame = (read_volume(written / name) for name in ("CT", "frame-CT"))
    assert ct.dicom["FrameOfReferenceUID"] == frame.dicom["FrameOfReferenceUID"] and frame.grid.shape[2] == 43
    assert ct.grid.same_as(shifted_scans[1].grid) and np.array_equal(ct.array, shifted_scans[0].array)
    names = [each.name for each in open_contours(written / "RTSTRUCT.dcm").on(ImageInfo.of(ct)).items]
    assert names == ["Not seen by CBCT", "GTV"]
    slicer.util.updateVolumeFromArray(planning, replace(shifted_scans[0]).array.T + 1)
    with pytest.raises(InputError, match="Adaptive CT is stale"):
        logic.exportDicom(adapted.ct, tmp_path)


@pytest.mark.slow
def test_a_real_plan_is_measured_and_exported_on_its_own_series(logic, scene, database, lung1, tmp_path):
    ct, plan = database.load(scene, lung1["CT"]), logic.loadDose(lung1["RTDOSE"])
    expected = dvh(lung1["RTDOSE"], lung1["RTSTRUCT"], tmp_path / "library")["dvh"]
    rows = logic.dvh(plan, lung1["RTSTRUCT"]).rows
    assert [row["mean_gy"] for row in rows] == pytest.approx([row["mean_gy"] for row in expected], rel=1e-4)
    exported = logic.exportDicom(ct, tmp_path, contours=lung1["RTSTRUCT"], dose=plan)
    assert exported.notes == []  # its contours cite stale slices, and its list of slices is right
    assert not (exported.folder / "CT").exists()
    ours, theirs = (
        open_contours(path).image_reference for path in (exported.folder / "RTSTRUCT.dcm", lung1["RTSTRUCT"])
    )
    assert (ours.patient_id, ours.frame) == (theirs.patient_id, theirs.frame)
    assert ours.instances <= set(database.instances) and ours.instances
