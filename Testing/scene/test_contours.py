"""Contours between nodes, files and scans."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
import vtk
from helpers import bump_transform, distances, random_grid, random_rigid, voxel_points
from numpy.testing import assert_allclose, assert_array_equal
from rt import centroid, dice, sphere
from standins.fixtures import SHIFT
from standins.nodes import (
    add,
    add_transform,
    centre_of,
    column,
    put_under,
    read_by_slicer,
    save_and_reopen,
    segment_mask,
    segmentation,
    shown_at,
    through_slicer,
)
from standins.views import SliceView

from LungDIRLib import InputError
from LungDIRLib.core import ImageInfo, Label, Marker, Structure, Volume, rigid_matrix
from LungDIRLib.io.contours import contour_grid, open_contours, write_contours
from LungDIRLib.io.images import read_volume
from LungDIRLib.slicer.mrml.convert import own_transform, transform_node
from LungDIRLib.slicer.mrml.provenance import provenance_of
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.mrml.views import Views

CENTRE = np.array([-70.0, 20, 0])
NAME = "Läsion 肺: a=b"


def balls(grid, centre=CENTRE):
    """The second holds the first."""
    far = distances(voxel_points(grid), centre)
    return {"GTV": far < 14, "PTV": far < 25}


def tag(node, name, key):
    whole, text = node.GetSegmentation(), vtk.reference("")
    whole.GetSegment(whole.GetSegmentIdBySegmentName(name)).GetTag(key, text)
    return str(text)


def rtstruct(folder, scan, *more):
    drawn = sphere(contour_grid(".dcm", scan), CENTRE + scan.grid.bounds[0] - [-168, -128, -150], 14, kind="GTV")
    write_contours(folder / "drawn.dcm", [drawn, *more], scan, "drawn")
    return folder / "drawn.dcm"


@pytest.mark.parametrize("seed", range(3))
def test_slicer_opens_our_segmentation_files_and_we_open_slicers(seed, scene, tmp_path):
    grid = random_grid(seed)
    masks = dict(zip((NAME, "outer"), (distances(voxel_points(grid), 0) < r for r in (9, 15)), strict=True))
    drawn = [Structure.from_mask(Label(name, 1, (10, 200, 30), "GTV"), mask, grid) for name, mask in masks.items()]
    write_contours(tmp_path / "ours.seg.nrrd", drawn, ImageInfo("", grid))
    node = read_by_slicer(scene, "vtkMRMLSegmentationNode", tmp_path / "ours.seg.nrrd")
    reference = add(scene, Volume(np.zeros(grid.shape, np.int16), grid))
    for name, mask in masks.items():
        assert_array_equal(segment_mask(node, name, reference), mask)
    assert tag(node, NAME, "RTROIInterpretedType") == "GTV"

    node.GetStorageNode().SetFileName(str(tmp_path / "theirs.seg.nrrd"))
    assert node.GetStorageNode().WriteData(node)
    read = open_contours(tmp_path / "theirs.seg.nrrd").on(ImageInfo("", grid)).structures
    assert [(each.name, each.label.colour, each.label.kind) for each in read] == [
        (n, (10, 200, 30), "GTV") for n in masks
    ]
    for structure, mask in zip(read, masks.values(), strict=True):
        assert_array_equal(structure.mask_on(grid), mask)


@pytest.mark.parametrize("seed", range(3))
def test_a_transform_comes_back_from_its_node(seed, scene):
    transform = bump_transform(random_grid(seed), seed, rigid=random_rigid(seed))
    points = np.random.default_rng(seed).uniform(-40, 40, (100, 3))
    assert_allclose(
        own_transform(transform_node(transform)).map_points(points), transform.map_points(points), atol=1e-4
    )


def test_overlapping_segments_go_there_and_back_with_their_names_colours_and_types(
    logic, scene, shifted, shifted_scans
):
    fixed, moving = shifted.scans.values()
    masks = balls(shifted_scans[0].grid)
    drawn = segmentation(scene, fixed, **masks, empty=np.zeros_like(masks["GTV"]))
    segment = drawn.GetSegmentation().GetSegment("GTV")
    segment.SetName(NAME)
    segment.SetColor(0.2, 0.4, 0.6)
    segment.SetTag("RTROIInterpretedType", "GTV")
    with pytest.raises(
        InputError, match=r"does not say which image it is on.*the fixed scan planning \(side='fixed'\)"
    ):
        logic.propagate(shifted, drawn)  # its reference geometry is the fixed scan's, and that is no proof

    truth = segmentation(scene, moving, PTV=masks["PTV"])
    there = logic.propagate(shifted, drawn, side="fixed", reference=truth)
    assert dice(segment_mask(there.contours, NAME, moving), masks["GTV"]) > 0.99
    assert_allclose(centre_of(there.contours, "PTV"), centre_of(drawn, "PTV") + SHIFT, atol=0.1)
    assert there.contours.GetSegmentation().GetSegment("GTV").GetColor() == pytest.approx((0.2, 0.4, 0.6))
    assert tag(there.contours, NAME, "RTROIInterpretedType") == "GTV"
    assert column(there.table, "name") == [NAME, "PTV", "empty"] and column(there.table, "flags")[2] == "empty"
    assert column(there.table, "shift_z_mm")[0] == pytest.approx(SHIFT[2]) and column(there.table, "dice")[1] > 0.99

    back = logic.propagate(shifted, there.contours)  # LungDIR knows where its own lie
    assert dice(segment_mask(back.contours, "PTV", fixed), masks["PTV"]) > 0.99
    with pytest.raises(InputError, match="it was made for today"):
        logic.propagate(shifted, there.contours, side="fixed")


def test_segments_that_are_surfaces_are_converted_on_a_copy(logic, scene, shifted):
    drawn, ball = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "surfaces"), vtk.vtkSphereSource()
    drawn.SetReferenceImageGeometryParameterFromVolumeNode(shifted.settings.fixed)
    drawn.SetSourceRepresentationToClosedSurface()
    ball.SetCenter(CENTRE * (-1, -1, 1))
    ball.SetRadius(20)
    ball.Update()
    drawn.AddSegmentFromClosedSurfaceRepresentation(ball.GetOutput(), "GTV")
    assert distances(centre_of(logic.propagate(shifted, drawn, side="fixed").contours, "GTV"), CENTRE + SHIFT) < 1
    assert not drawn.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_a_label_map_keeps_its_values_and_parents_count_once(logic, scene, known, shifted_scans):
    fixed, moving = (add(scene, scan) for scan in shifted_scans)
    labels = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", "labels")
    labels.CopyOrientation(moving)
    masks = balls(shifted_scans[0].grid)
    values = (7 * masks["PTV"] - 4 * masks["GTV"]).astype(np.uint8)
    slicer.util.updateVolumeFromArray(labels, values.T)
    put_under(add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, -100))), moving, labels)
    result = known(fixed, moving, np.add(SHIFT, (0, 0, 100)))
    for parent in (labels.GetParentTransformNode(), result.with_parents):
        put_under(parent, labels)
        carried = logic.propagate(result, labels, side="moving").contours
        assert carried.IsA("vtkMRMLLabelMapVolumeNode")
        assert np.count_nonzero(values != slicer.util.arrayFromVolume(carried).T) < 0.01 * masks["PTV"].sum()


def test_contours_under_a_bent_transform_start_where_they_are_shown(logic, scene, shifted, shifted_scans):
    grid = shifted_scans[0].grid
    drawn = segmentation(scene, shifted.settings.fixed, **balls(grid))
    put_under(add_transform(scene, bump_transform(grid.resized(8), 1, size_mm=12)), drawn)
    shown = shown_at(drawn, centre_of(drawn, "GTV")[None])[0]
    assert distances(shown, centre_of(drawn, "GTV")) > 4
    assert distances(centre_of(logic.propagate(shifted, drawn, side="fixed").contours, "GTV"), shown + SHIFT) < 1


def test_failed_and_stale_results_are_refused_and_an_override_is_recorded(logic, scene, known, shifted_scans, tmp_path):
    fixed, moving = (add(scene, scan) for scan in shifted_scans)
    result, drawn = known(fixed, moving, np.add(SHIFT, 30)), segmentation(scene, fixed, **balls(shifted_scans[0].grid))
    before = set(scene.GetNodes())
    for job in (
        lambda: logic.propagate(result, drawn, side="fixed"),
        lambda: logic.ventilation(result),
        lambda: logic.adaptiveCt(result, side="fixed"),
        lambda: logic.exportRegistration(result, tmp_path / "out"),
    ):
        with pytest.raises(InputError, match=r"failed its quality checks.*allowFailed=True"):
            job()
        fixed.SetOrigin(np.add(fixed.GetOrigin(), 1))
        with pytest.raises(InputError, match=r"stale.*planning has been moved"):
            job()
        fixed.SetOrigin(np.subtract(fixed.GetOrigin(), 1))
    put_under(result.inverse, drawn)
    with pytest.raises(InputError, match="a failed or stale result"):
        logic.exportDicom(moving, tmp_path / "out", contours=drawn)
    assert set(scene.GetNodes()) == before and not (tmp_path / "out").exists()
    carried = logic.propagate(result, drawn, side="fixed", allowFailed=True)
    assert carried.contours.GetName().startswith("FAILED") and provenance_of(carried.contours).failed
    written = logic.exportDicom(moving, tmp_path, contours=carried.contours).folder
    assert pydicom.dcmread(written / "RTSTRUCT.dcm").StructureSetLabel.startswith("FAILED")


def test_a_saved_result_keeps_its_regions_and_one_without_them_still_works(
    logic, scene, shifted, shifted_scans, tmp_path
):
    segmentation(scene, shifted.settings.fixed, edge=distances(voxel_points(shifted_scans[0].grid), (0, 0, 0)) < 20)
    save_and_reopen(scene, tmp_path)
    (result,), drawn = ResultNodes.all_in(scene), slicer.util.getNode("contours")
    result.transform.SetAttribute(  # as if a network had made it: the flag needs the regions
        "LungDIR.Record", result.transform.GetAttribute("LungDIR.Record").replace("imported", "mjcnn")
    )
    assert "% lies outside the lung" in logic.propagate(result, drawn, side="fixed").rows[0]["flags"]
    result.transform.RemoveAttribute("LungDIR.Regions")
    result.inverse.SetMatrixTransformToParent(vtk.vtkMatrix4x4())  # an edited inverse is not used
    carried = logic.propagate(result, drawn, side="fixed")
    assert carried.rows[0]["flags"].startswith("may lie outside the lung")
    assert_allclose(centre_of(carried.contours, "edge"), centre_of(drawn, "edge") + SHIFT, atol=0.1)


def test_dicom_in_to_dicom_out(logic, scene, known, series, database, tmp_path):
    fixed, moving = (database.load(scene, folder) for folder, _ in series)
    with pytest.raises(
        InputError,
        match=r"planning has patient ID \(withheld\), and today has patient ID \(withheld\).*samePatient=True",
    ):
        known(fixed, moving)
    result = known(fixed, moving, samePatient=True)
    assert "confirmed" in result.record["patient"]

    file = rtstruct(tmp_path, series[1][1], Marker(Label("iso", 2, kind="ISOCENTER"), np.array([[1.0, 2, 3]])))
    with pytest.raises(InputError, match="it refers to today, and not to planning"):
        logic.propagate(result, file, side="fixed")
    carried = logic.propagate(result, file)
    assert "confirmed" in carried.record["patient"] and carried.record["to"] == "planning"
    with pytest.raises(InputError, match="made for planning"):
        logic.exportDicom(moving, tmp_path / "out", contours=carried.contours)

    exported, planning = logic.exportDicom(fixed, tmp_path / "out", contours=carried.contours), series[0][1]
    assert sorted(path.name for path in exported.folder.iterdir()) == ["RTSTRUCT.dcm", "export.json"]
    header, opened = pydicom.dcmread(exported.folder / "RTSTRUCT.dcm"), open_contours(exported.folder / "RTSTRUCT.dcm")
    assert (header.PatientID, header.StudyInstanceUID) == ("A-1", planning.dicom["StudyInstanceUID"])
    assert (
        opened.image_reference.refers_to(planning)
        and opened.image_reference.frame == planning.dicom["FrameOfReferenceUID"]
    )
    gtv, point = opened.on(planning).items
    assert distances(centroid(gtv), CENTRE) < 1 and gtv.label.kind == "GTV"
    assert point.label.kind == "ISOCENTER"
    assert_allclose(point.points, [np.subtract((1, 2, 3), SHIFT)], atol=0.01)

    # The REG comes back as an initial transform, also for a scan that has been given a parent since.
    written = logic.exportRegistration(result, tmp_path / "out").folder
    assert sorted(path.name for path in written.iterdir()) == ["REG.dcm", "export.json", "warped"]
    warped = read_volume(written / "warped")
    assert warped.dicom["FrameOfReferenceUID"] == planning.dicom["FrameOfReferenceUID"] and warped.dicom["KVP"] == "120"
    put_under(add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, -50))), moving)
    for scans, sign in (((fixed, moving), 1), ((moving, fixed), -1)):
        node, start = logic.loadTransform(written / "REG.dcm", *scans), CENTRE[None] + 25
        assert_allclose(
            through_slicer(node.GetTransformFromParent(), start) - start, [sign * np.add(SHIFT, (0, 0, 50))], atol=0.01
        )


@pytest.mark.parametrize("change", ["edited", "moved", "files gone"])
def test_a_scan_that_is_no_longer_its_series_is_exported_with_its_contours(
    change, logic, scene, series, database, tmp_path
):
    (folder, planning), lift = series[0], 30 * (change == "moved")
    ct = database.load(scene, folder)
    drawn = segmentation(scene, ct, **balls(planning.grid))
    if change == "edited":
        slicer.util.arrayFromVolume(ct)[10, 11, 11] += 1
    elif change == "moved":
        put_under(add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, -lift))), ct, drawn)
    else:
        database.instances.clear()
    exported = logic.exportDicom(ct, tmp_path, contours=drawn)
    written, opened = ImageInfo.of(read_volume(exported.folder / "CT")), open_contours(exported.folder / "RTSTRUCT.dcm")
    assert "counts as a new series" in exported.notes[0] and opened.image_reference.refers_to(written)
    assert not opened.image_reference.fits_frame_of(planning) and (
        change == "files gone" or written.dicom["PatientID"] == "A-1"
    )
    assert distances(centroid(opened.on(written).structures[0]), CENTRE + np.array([0, 0, lift])) < 1


def test_the_references_that_slicerrt_keeps_say_which_scan(logic, scene, known, series, database):
    fixed, moving = (database.load(scene, folder) for folder, _ in series)
    result, drawn = known(fixed, moving, samePatient=True), segmentation(scene, moving, **balls(series[0][1].grid))
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(drawn) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), drawn)
    hierarchy.SetItemAttribute(
        item, "DICOM.ReferencedInstanceUIDs", " ".join(series[1][1].dicom["SOPInstanceUIDs"][5:9])
    )
    assert logic.propagate(result, drawn).record["from"] == "today"


def test_a_cancelled_export_leaves_no_file(logic, shifted, tmp_path):
    def cancel(stage, done):
        if stage == "Writing":
            assert list((tmp_path / "out").iterdir())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        logic.exportRegistration(shifted, tmp_path / "out", progress=cancel)
    assert not (tmp_path / "out").exists()


def test_ventilation_lies_on_the_exhale_scan_with_a_legend_and_shares(logic, scene, coarse):
    inhale, exhale = (add(scene, replace(scan)) for scan in (coarse.inhale(), coarse.exhale()))
    nodes = logic.ventilation(logic.register(inhale, exhale, outputs=()))
    row, lungs = nodes.rows[0], slicer.util.arrayFromVolume(nodes.mask) > 0
    assert nodes.exhale is exhale and 35 < column(nodes.table, "left_percent")[0] < 65
    assert row["total_ml"] == pytest.approx(row["inhale_lung_ml"] - row["exhale_lung_ml"], rel=0.1)
    assert 0.08 < slicer.util.arrayFromVolume(nodes.by_jacobian)[lungs].mean() < 0.25
    view = SliceView(scene)
    Views(scene).leave_on(exhale)
    plain = view.layers().astype(int)
    Views(scene).leave_on(exhale, nodes.by_jacobian)
    assert 0.05 < (np.abs(view.layers() - plain).max(2) > 2).mean() < 0.3  # only the lungs are coloured
    assert "surrogate" in slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(nodes.by_hu).GetTitleText()
