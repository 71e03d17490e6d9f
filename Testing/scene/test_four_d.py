from dataclasses import replace

import numpy as np
import pytest
import slicer
from helpers import distances, voxel_points
from numpy.testing import assert_allclose, assert_array_equal
from rt import centroid
from standins.nodes import (
    add,
    add_transform,
    centre_of,
    column,
    put_under,
    save_and_reopen,
    segment_mask,
    segmentation,
    through_slicer,
)

from LungDIRLib import InputError
from LungDIRLib.core import ImageInfo, Label, Structure, rigid_matrix
from LungDIRLib.io.contours import contour_grid, open_contours, write_contours
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import write_ct
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.contours.interpolation import resampled
from LungDIRLib.radiotherapy.dose.dose import DoseEntry
from LungDIRLib.slicer.mrml.convert import volume_node
from LungDIRLib.slicer.mrml.cycles import CycleNodes, frames_of, proxy_of

# Lopsided about the reference, so that fields which ran the wrong way would put everything elsewhere.
EXHALED = {"0%": 0.0, "20%": 0.25, "50%": 1.0}


@pytest.fixture(scope="module")
def phases(coarse):
    return {name: replace(coarse.phase(share), name=name) for name, share in EXHALED.items()}


@pytest.fixture(scope="module")
def tumours(coarse):
    return {name: coarse.tumour(voxel_points(coarse.grid), share) for name, share in EXHALED.items()}


@pytest.fixture(scope="module")
def centres(coarse):
    points = voxel_points(coarse.grid.resized(1).cropped(np.s_[70:125, 120:180, 100:165]))
    return {name: points[coarse.tumour(points, share)].mean(0) for name, share in EXHALED.items()}


def test_chosen_volumes_play_with_their_transforms_and_contours(logic, scene, phases, tumours, centres, tmp_path):
    nodes, lift = [add(scene, phase) for phase in phases.values()], np.array([0, 0, 40])
    drawn = segmentation(scene, nodes[1], GTV=tumours["20%"])
    put_under(add_transform(scene, rigid_matrix((0, 0, 0), -lift)), *nodes, drawn)
    before = set(scene.GetNodes())
    for options, message in (({}, "does not say which image"), ({"reference": "30%"}, "no such phase")):
        with pytest.raises(InputError, match=message):
            logic.register4D(nodes, contours=drawn, **options)
    assert set(scene.GetNodes()) == before

    cycle = logic.register4D(nodes, contours=drawn, reference="20%")
    assert not cycle.failed and cycle.browser.GetMasterSequenceNode() is cycle.phases
    for number, name in enumerate(EXHALED):
        cycle.browser.SetSelectedItemNumber(number)
        assert_array_equal(slicer.util.arrayFromVolume(proxy_of(cycle.phases)).T, phases[name].array)
        landed = through_slicer(proxy_of(cycle.transforms).GetTransformFromParent(), centres["20%"][None] + lift)
        assert distances(landed, centres[name] + lift) < 1
        assert distances(centre_of(proxy_of(cycle.contours), "GTV"), centres[name] + lift) < 1.5
    heights = np.array(list(centres.values()))[:, 2]
    assert_allclose(column(cycle.trajectory_table, "offset_z_mm"), heights - heights.mean(), atol=0.7)
    assert column(cycle.amplitude_table, "amplitude_z_mm") == pytest.approx([np.ptp(heights)], abs=1)
    superior = cycle.plot.GetNthPlotSeriesNode(2)
    assert_allclose(column(superior.GetTableNode(), superior.GetYColumnName()), heights - heights.mean(), atol=0.7)
    stack = np.stack([phase.array for phase in phases.values()])
    assert_array_equal(slicer.util.arrayFromVolume(cycle.mip).T, stack.max(0))
    assert_allclose(slicer.util.arrayFromVolume(cycle.average).T, stack.mean(0), atol=0.51)
    assert distances(centre_of(cycle.mid_position_contours, "GTV"), np.mean(list(centres.values()), 0) + lift) < 1.5

    # The user edits one phase, saves, and rebuilds the ITV another day.
    itv = segment_mask(cycle.itv, "ITV GTV", cycle.reference)
    edited = segment_mask(proxy_of(cycle.contours), "GTV", cycle.reference)
    edited[30:33, 30:33, 40:42] = True
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        edited.T.astype(np.uint8), proxy_of(cycle.contours), "GTV", cycle.reference
    )
    cycle.browser.SetSelectedItemNumber(0)
    save_and_reopen(scene, tmp_path)
    (cycle,) = (
        CycleNodes(n) for n in slicer.util.getNodesByClass("vtkMRMLSequenceNode") if n.GetAttribute("LungDIR.Role")
    )
    assert_array_equal(segment_mask(logic.rebuildItv(cycle), "ITV GTV", cycle.reference), itv | edited)
    assert_array_equal(segment_mask(logic.rebuildItv(cycle, phases=["50%"]), "ITV GTV", cycle.reference), edited)

    # A static dose that rises towards the head: the tumour gets the dose at its mean position.
    ramp = replace(
        phases["0%"], array=(30 + 0.1 * voxel_points(phases["0%"].grid)[..., 2]).astype(np.float32), name="plan"
    )
    dose = add(scene, ramp)
    put_under(slicer.util.getNode("parent"), dose)
    total = logic.accumulate([DoseEntry(dose, cycle)], contours=slicer.util.getNode("contours"))
    assert total.dvh.rows[0]["mean_gy"] == pytest.approx(30 + 0.1 * heights.mean(), abs=0.12)
    assert "no recalculation, no interplay" in total.dose.GetDescription() and len(total.rows) == 3
    weighted = logic.accumulate(
        [DoseEntry(dose, cycle, weights=[0, 0, 1])], contours=slicer.util.getNode("contours"), energy=True
    )
    assert weighted.dvh.rows[0]["mean_gy"] == pytest.approx(30 + 0.1 * heights[2], abs=0.12)

    entries = [
        DoseEntry(
            add(scene, replace(ramp, array=np.full_like(ramp.array, gy))), cycle, phase=name, weights=[0.5, 0.3, 0.2]
        )
        for name, gy in (("50%", 10), ("0%", 20), ("20%", 40))
    ]
    assert logic.accumulate(entries, contours=cycle.itv).dvh.rows[0]["mean_gy"] == pytest.approx(2 + 10 + 12, abs=0.01)

    slicer.util.arrayFromVolume(frame := frames_of(cycle.phases)["50%"])[5, 5, 5] += 9
    slicer.util.arrayFromVolumeModified(frame)
    with pytest.raises(InputError, match=r"stale.*Phase 50% has been edited"):
        logic.rebuildItv(cycle)


def test_slicers_own_sequence_keeps_its_browser_and_its_parent(logic, scene, phases, tumours):
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode", "loaded")  # indexed by time, in numbers
    for number in range(2):
        sequence.SetDataNodeAtValue(volume_node(replace(phases["0%"], array=phases["0%"].array + number)), str(number))
    browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    browser.SetSaveChanges(sequence, True)
    browser.SetSelectedItemNumber(1)
    drawn = segmentation(scene, proxy_of(sequence), GTV=tumours["0%"])
    put_under(add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, -40))), proxy_of(sequence), drawn)

    cycle = logic.register4D(sequence, contours=drawn, reference="1", method="mjcnn")
    assert cycle.browser is browser and cycle.phases is sequence and browser.GetSelectedItemNumber() == 1
    put_under(proxy_of(cycle.transforms), drawn)  # for looking only
    browser.SetSelectedItemNumber(0)
    assert_allclose(centre_of(logic.rebuildItv(cycle), "ITV GTV") - centre_of(drawn, "GTV"), [0, 0, 40], atol=0.1)
    put_under(None, proxy_of(sequence))
    with pytest.raises(InputError, match="Phase 0 has been moved"):
        logic.rebuildItv(cycle)


def test_a_dicom_folder_goes_out_on_its_own_series(logic, scene, phases, tumours, centres, tmp_path):
    (folder := tmp_path / "4D").mkdir()
    first = identified(replace(ImageInfo.of(phases["50%"]), dicom={"PatientID": "A-1"}))
    scans = {"50%": first, "0%": identified(ImageInfo.of(phases["0%"]), [first], first)}
    for number, (name, scan) in enumerate(scans.items()):
        write_ct(folder / str(number), phases[name], scan, f"Chest {name}", scanner={})
    gtv = Structure.from_mask(Label("GTV"), tumours["50%"], first.grid)
    write_contours(tmp_path / "drawn.dcm", [resampled(gtv, contour_grid(".dcm", first))], first, "drawn")

    loaded = logic.loadPhases(folder)
    assert list(frames_of(loaded)) == ["0%", "50%"]
    assert_array_equal(slicer.util.arrayFromVolume(proxy_of(loaded)).T, phases["0%"].array)
    scene.Clear()
    logic.register4D(folder, contours=tmp_path / "drawn.dcm")
    save_and_reopen(scene, tmp_path)
    (cycle,) = (
        CycleNodes(n) for n in slicer.util.getNodesByClass("vtkMRMLSequenceNode") if n.GetAttribute("LungDIR.Role")
    )
    assert cycle.names == ["0%", "50%"] and cycle.record["reference"] == "50%"
    exported = logic.exportPhases(cycle, tmp_path)
    assert not exported.notes
    for name, place in zip(cycle.names, sorted(exported.folder.glob("phase-*")), strict=True):
        (file,) = place.iterdir()
        opened = open_contours(file)
        assert opened.image_reference.refers_to(scans[name])
        assert distances(centroid(opened.on(scans[name]).structures[0]), centres[name]) < 1.5

    for number, name in enumerate(cycle.names):  # what the browser shows
        cycle.browser.SetSelectedItemNumber(number)
        written = logic.exportDicom(proxy_of(cycle.phases), tmp_path, contours=proxy_of(cycle.contours)).folder
        assert open_contours(written / "RTSTRUCT.dcm").image_reference.refers_to(scans[name])
    cycle.browser.SetSelectedItemNumber(0)
    with pytest.raises(InputError, match="it was made for 0%"):
        logic.exportDicom(cycle.reference, tmp_path, contours=proxy_of(cycle.contours))

    written = logic.exportDicom(cycle.average, tmp_path, contours=cycle.itv).folder
    average = ImageInfo.of(read_volume(written / "CT"))
    assert (
        average.dicom["FrameOfReferenceUID"] == first.dicom["FrameOfReferenceUID"]
        and not (written / "frame-CT").exists()
    )
    assert (
        open_contours(written / "RTSTRUCT.dcm").image_reference.refers_to(average)
        and average.dicom["PatientID"] == "A-1"
    )
    with pytest.raises(InputError, match="not for Mid-position CT"):
        logic.exportDicom(cycle.mid_position, tmp_path, contours=cycle.itv)


@pytest.mark.slow
def test_a_failed_phase_gets_no_contours_and_there_is_no_itv(logic, scene, phases, tumours, monkeypatch):
    nodes = [add(scene, phases[name]) for name in ("0%", "50%")]
    nodes[1].SetName("other")
    drawn = segmentation(scene, nodes[0], GTV=tumours["0%"])
    slicer.util.arrayFromVolume(nodes[1])[:, :, :42] = np.maximum(slicer.util.arrayFromVolume(nodes[1])[:, :, :42], 0)
    cycle = logic.register4D(nodes, contours=drawn, reference="0%", method="mjcnn")
    assert cycle.failed == ["other"] and cycle.itv is None and cycle.mid_position is None and cycle.average
    assert cycle.transforms.GetName().startswith("FAILED")
    assert [frame.GetSegmentation().GetNumberOfSegments() for frame in frames_of(cycle.contours).values()] == [1, 0]
    with pytest.raises(InputError, match="Phase other: it has no structure 'GTV'"):
        logic.rebuildItv(cycle)

    before = set(scene.GetNodes()), scene.GetSubjectHierarchyNode().GetNumberOfItems()
    monkeypatch.setattr("LungDIRLib.slicer.jobs.four_d._add_motion", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        logic.register4D(cycle.phases, contours=drawn, reference="0%", method="mjcnn", allowFailed=True)
    assert (set(scene.GetNodes()), scene.GetSubjectHierarchyNode().GetNumberOfItems()) == before
