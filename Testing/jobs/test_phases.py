from dataclasses import replace

import numpy as np
import pydicom
import pytest

from LungDIRLib import InputError
from LungDIRLib.core import Grid, ImageInfo, Overrides, Volume
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import derived_scan, write_ct
from LungDIRLib.io.phases import find_phases
from LungDIRLib.radiotherapy.four_d.phases import phase_index, require_one_acquisition

GRID = Grid.create((8, 8, 4), spacing=6)


def write_phases(folder, attributes):
    """Series n is filled with the value n."""
    patient = identified(ImageInfo.of(Volume(np.zeros(GRID.shape), GRID)))
    for number, changes in reversed(list(enumerate(attributes))):
        volume, place = Volume(np.full(GRID.shape, number), GRID), folder / str(99 - number)
        write_ct(place, volume, derived_scan(volume, patient), "Thorax", scanner={})
        for path in place.iterdir():
            dataset = pydicom.dcmread(path)
            dataset.update(changes)
            dataset.save_as(path)
    return folder


def found(folder):
    return [(phase.name, int(phase.read().array.max())) for phase in find_phases([folder])]


@pytest.mark.parametrize(
    ("descriptions", "names"),
    [
        (["0.0%", "10.0%", "90.0%"], None),
        (["P4^P100^S300^I00003, Gated, 0.0%A", "P4^P100^S300^I00004, Gated, 10.0%A"], ["0.0%", "10.0%"]),
        (["T=0%,PR=98% -> 2%,AR(cm)=1", "T=50%,PR=48% -> 52%,AR(cm)=1"], ["0%", "50%"]),
        (["Thorax 2.0 - 20%", "Thorax 2.0 - 100%"], ["20%", "100%"]),
        (
            [f"Resp 3.0 B30f {bin}" for bin in ("0% In", "50% In", "100% In", "75% Ex", "25% Ex")],
            ["0% In", "50% In", "100% In", "75% Ex", "25% Ex"],
        ),
        (["CT_00", "CT_25", "CT_50"], None),
        (["Phase 0", "Phase 25", "Phase 50", "Phase 75"], None),
        (["0% Maximum inhale", "20%", "50% Maximum exhale", "70%"], ["0%", "20%", "50%", "70%"]),
        (["0% Inhale", "50% Exhale", "70%"], ["0% In", "50% Ex", "70%"]),
        (["Max inhale 0%", "30%", "Max exhale 50%"], ["0%", "30%", "50%"]),
        ([f"B30f 0 - 90 % TRIGGER_DELAY {phase}%" for phase in (0, 30)], ["0%", "30%"]),
        ([f"ASiR-V 40% Gated {phase}%" for phase in (0, 30)], ["0%", "30%"]),
        ([f"Strength 60% Gated {phase}%" for phase in (0, 30)], ["0%", "30%"]),
    ],
)
def test_phases_are_sorted_by_their_description_and_composites_left_out(tmp_path, descriptions, names):
    others = ["Average 0.0%", "MIP_30%", "Ave-IP(10) 0% - 90%", "Gated 0-90%", "Free breathing", "ASIR 40%"]
    write_phases(tmp_path, [{"SeriesDescription": text} for text in (*descriptions, *others)])
    assert found(tmp_path) == [(name, number) for number, name in enumerate(names or descriptions)]


@pytest.mark.parametrize("one_series", [False, True])
@pytest.mark.parametrize(("keyword", "unit"), [("TriggerTime", " ms"), ("NominalPercentageOfRespiratoryPhase", "%")])
def test_phases_are_sorted_by_their_tags(tmp_path, keyword, unit, one_series):
    shared = {"SeriesInstanceUID": "1.2.3"} if one_series else {}
    write_phases(tmp_path, [{keyword: value, **shared} for value in (0, 8, 70)])
    assert found(tmp_path) == [(f"0{unit}", 0), (f"8{unit}", 1), (f"70{unit}", 2)]
    assert phase_index(find_phases([tmp_path]), "70") == 2


@pytest.mark.parametrize(
    "descriptions",
    [
        ["Phase 0", "Phase 50", "Phase inhale"],
        ["CT 0", "CT 50", "CT 33"],
        ["Gated 0%", "Gated 50%", "Gated 70"],
        ["0%", "20%", "50% Minimum"],
        ["Gated 0%", "Gated 50%", "Repeat 70%"],
        ["Soft 0%", "Soft 50%", "Sharp 0%", "Sharp 50%"],
    ],
)
def test_a_series_that_may_be_a_phase_is_never_left_out(tmp_path, descriptions):
    with pytest.raises(InputError, match="may be a phase too"):
        find_phases([write_phases(tmp_path, [{"SeriesDescription": text} for text in descriptions])])


def test_reconstruction_strengths_are_no_phases(tmp_path):
    with pytest.raises(InputError, match="no two of them are labelled as phases"):
        find_phases([write_phases(tmp_path, [{"SeriesDescription": f"Chest ASIR {n}%"} for n in (40, 60)])])


@pytest.mark.parametrize("offset", [0, 2])
def test_acquisitions_of_one_series_are_offered_and_never_mixed(tmp_path, offset):
    write_phases(tmp_path, [{"SeriesInstanceUID": "1.2.3", "AcquisitionNumber": number} for number in (1, 2)])
    for path in (tmp_path / "98").iterdir():
        dataset = pydicom.dcmread(path)
        dataset.ImagePositionPatient[2] += offset
        dataset.save_as(path)
    with pytest.raises(InputError, match=r"as in .*::acquisition"):
        find_phases([tmp_path])
    phases = find_phases([tmp_path.with_name(f"{tmp_path.name}::acquisition-{number}") for number in (1, 2)])
    assert [np.unique(phase.read().array).tolist() for phase in phases] == [[0], [1]]


def test_two_candidates_for_a_phase_are_refused_with_the_way_to_choose(tmp_path):
    write_phases(
        tmp_path, [{"SeriesDescription": text, "SeriesNumber": n} for n, text in enumerate(["0%", "50%", "50%"], 1)]
    )
    with pytest.raises(InputError, match=r"several are labelled 50%.*3: '50%'.*one by one, as in .*::"):
        find_phases([tmp_path])
    phases = find_phases([tmp_path.with_name(f"{tmp_path.name}::{choice}") for choice in ("0%", "3")])
    assert [phase.read().array.max() for phase in phases] == [0, 2]


def test_phases_of_other_frames_or_patients_are_refused(tmp_path):
    first, second = find_phases([write_phases(tmp_path, [{"SeriesDescription": "0%"}, {"SeriesDescription": "50%"}])])

    def changed(**attributes):
        return [first, replace(second, scan=replace(second.scan, dicom=second.scan.dicom | attributes))]

    with pytest.raises(InputError, match="another frame of reference"):
        require_one_acquisition(changed(FrameOfReferenceUID="1.2"), None, Overrides(same_patient=True))
    with pytest.raises(InputError, match="same_patient=True"):
        require_one_acquisition(changed(PatientID="B"), None, Overrides())
    assert "confirmed" in require_one_acquisition(changed(PatientID="B"), None, Overrides(same_patient=True))
