"""What our writers make comes back, and a damaged file gives a value or an InputError, and nothing else."""

import contextlib
import warnings
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import bump_transform, random_grid, random_rigid, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scanners import write_enhanced, write_slices

from LungDIRLib import InputError
from LungDIRLib.core import Grid, ImageInfo, Label, Landmarks, Structure, Volume
from LungDIRLib.io.contours import contour_format, contour_grid, open_contours, write_contours
from LungDIRLib.io.dicom.derived import identified, item
from LungDIRLib.io.dicom.labels import SOURCES, is_combined, phase_label
from LungDIRLib.io.dicom.registration import write_registration
from LungDIRLib.io.images import read_transform, read_transform_between, read_volume
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.io.landmarks import read_landmarks, write_landmarks

ROUNDS = 60
names = st.text("abXü肺 -_=,;:'\"#", max_size=9).map(lambda text: " ".join(f"a{text}z".split()))


def scan(seed):
    grid = random_grid(seed).reoriented()
    volume = Volume(np.random.default_rng(seed).integers(-1000, 1000, grid.shape).astype(np.int16), grid)
    return replace(volume, dicom=identified(ImageInfo.of(volume)).dicom)


def write_blocks(path, on, seed, name="GTV"):
    grid, rng = contour_grid(contour_format(path), ImageInfo.of(on)), np.random.default_rng(seed)
    structures = []
    for number in (1, 2):
        mask, start = np.zeros(grid.shape, bool), rng.integers(1, 7, 3)
        mask[tuple(map(slice, start, start + rng.integers(3, 8, 3)))] = True
        label = Label(f"{name}{number}", number, tuple(rng.integers(0, 256, 3).tolist()))
        structures.append(Structure.from_mask(label, mask, grid))
    write_contours(path, structures, ImageInfo.of(on), "title")
    return structures


@pytest.mark.parametrize("suffix", [".dcm", ".seg.nrrd"])
@settings(max_examples=10)
@given(seeds, names)
def test_structures_keep_their_labels_volume_and_place(suffix, tmp_path_factory, seed, name):
    path, on = tmp_path_factory.getbasetemp() / f"structures{suffix}", scan(seed)
    written = write_blocks(path, on, seed, name)
    for read, expected in zip(open_contours(path).on(ImageInfo.of(on)).items, written, strict=True):
        assert (read.label.name, read.label.colour) == (expected.label.name, expected.label.colour)
        assert read.volume_ml == pytest.approx(expected.volume_ml, rel=0.06)
        assert_allclose(
            *(weights @ points for points, weights in (s.samples(10**9) for s in (read, expected))), atol=0.1
        )


@given(seeds)
def test_a_reg_keeps_its_transform_and_its_direction(tmp_path_factory, seed):
    path, scans = tmp_path_factory.getbasetemp() / "reg.dcm", (scan(seed), scan(seed + 1))
    transform = bump_transform(random_grid(seed), seed, rigid=random_rigid(seed))
    write_registration(path, transform, *map(ImageInfo.of, scans))
    points = np.random.default_rng(seed).uniform(-40, 40, (50, 3))
    assert_allclose(read_transform_between(path, *scans).map_points(points), transform.map_points(points), atol=1e-3)


@pytest.mark.parametrize("suffix", [".csv", ".fcsv", ".mrk.json"])
@given(seeds, st.lists(names, min_size=1, max_size=4))
def test_landmarks_keep_their_labels_and_places(suffix, tmp_path_factory, seed, labels):
    path = tmp_path_factory.getbasetemp() / f"points{suffix}"
    written = Landmarks(np.random.default_rng(seed).normal(0, 300, (len(labels), 3)), tuple(labels))
    write_landmarks(path, written)
    assert read_landmarks(path).labels == written.labels
    assert_allclose(read_landmarks(path).points, written.points, atol=1e-4)


@given(st.integers(0, 99), st.sampled_from(["{}%", "Lung 2.0 B30f {}%", "Gated, {}.0%", "4D 3mm - {} %"]))
def test_a_phase_label_gives_its_percentage(percent, pattern):
    header = item(SeriesDescription=pattern.format(percent))
    assert phase_label(header, "SeriesDescription").number == percent and not is_combined(header)


@settings(max_examples=200)
@given(st.text("0159%.,- InExTphase²٣", max_size=12))
def test_any_description_gives_a_label_that_stands_in_it_or_none(description):
    label = phase_label(item(SeriesDescription=description), SOURCES[0])
    assert label is None or (0 <= abs(label.number) < 1000 and label.name[0] in description)


def sample_file(kind, folder):
    """A sound file, and what reads it."""
    fixed, moving = scan(0), scan(1)
    path = folder / kind
    if kind in ("a.dcm", "a.seg.nrrd"):
        write_blocks(path, fixed, 0)
        return path, lambda: open_contours(path).on(ImageInfo.of(fixed))
    if kind == "reg":
        field = bump_transform(Grid.create((3, 3, 3), spacing=20), 0)
        few = [replace(ImageInfo.of(s), dicom=s.dicom | {"SOPInstanceUIDs": ["1.2"]}) for s in (fixed, moving)]
        write_registration(path, field, *few)
        return path, lambda: read_transform_between(path, fixed, moving)
    if kind in ("a.fcsv", "a.mrk.json"):
        write_landmarks(path, Landmarks(np.eye(3), ("a", "b", "c")))
        return path, lambda: read_landmarks(path)
    small = Volume(fixed.array[:3, :3, :3], Grid.create((3, 3, 3), spacing=10))
    if kind == "frames":
        return write_enhanced(path, {0: small, 50: small}), lambda: read_volume(folder / "frames::50%")
    return min(write_slices(folder, small).iterdir()), lambda: read_volume(folder)


@pytest.mark.parametrize("kind", ["a.dcm", "a.seg.nrrd", "reg", "a.fcsv", "a.mrk.json", "frames", "slices"])
def test_a_damaged_file_gives_a_value_or_a_message(kind, tmp_path):
    path, read = sample_file(kind, tmp_path)
    read()
    sound, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for number in range(ROUNDS):
        damaged, place = bytearray(sound), rng.integers(len(sound))
        damaged[place] = rng.choice(list(b"09-. \\e\0\xff"))
        path.write_bytes(damaged if number % 5 else damaged[:place])
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(InputError):
            refused += 1
            read()
            refused -= 1
    assert refused >= ROUNDS // 10


@pytest.mark.parametrize(("read", "channels"), [(read_transform, 3), (open_contours, 1)])
def test_oversized_fields_and_label_maps_are_refused_from_the_header(read, channels, tmp_path):
    sitk.WriteImage(volume_to_itk(scan(0)), tmp_path / "a.mhd")
    header = f"NDims = 3\nDimSize = 1100 1100 1100\nElementNumberOfChannels = {channels}\nElementType = MET_UCHAR\n"
    (tmp_path / "a.mhd").write_text(f"ObjectType = Image\n{header}ElementDataFile = a.raw\n")
    with pytest.raises(InputError, match="than the limit"):
        read(tmp_path / "a.mhd")
