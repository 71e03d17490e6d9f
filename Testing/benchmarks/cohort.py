"""Memory over a cohort of phantom pairs, each of another size, and the time that resuming takes.

From the repository's root: python -m Testing.benchmarks.cohort [PAIRS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from LungDIRLib.io.images import write_volume
from LungDIRLib.tools.cohorts.batch import run_batch
from LungDIRLib.tools.simulation.phantom import Phantom


def write_cohort(folder, count):
    phantom, rng = Phantom(spacing_mm=(3, 3, 3)), np.random.default_rng(0)
    scans, lines = {"exhale": phantom.exhale(), "inhale": phantom.inhale()}, ["name,fixed,moving"]
    for number in range(count):
        for phase, scan in scans.items():
            cropped = scan.cropped(tuple(slice(start, None) for start in rng.integers(0, (4, 4, 16))))
            write_volume(folder / f"{number}-{phase}.nrrd", cropped)
        lines.append(f"{number},{number}-exhale.nrrd,{number}-inhale.nrrd")
    (folder / "pairs.csv").write_text("\n".join(lines))
    return folder / "pairs.csv"


if __name__ == "__main__":
    megabytes = []

    def measure(*_):
        processes = psutil.Process(), *psutil.Process().children()
        megabytes.append([process.memory_info().rss / 1e6 for process in processes])

    with tempfile.TemporaryDirectory() as name:
        table, output = write_cohort(Path(name), int(sys.argv[1]) if sys.argv[1:] else 50), Path(name, "results")
        began = time.perf_counter()
        rows = run_batch(table, output, on_row=measure)
        middle = time.perf_counter()
        run_batch(table, output)
        print(f"{len(rows)} pairs in {middle - began:.0f} s; resumed in {time.perf_counter() - middle:.1f} s")
    print(f"{sum(row['status'] == 'passed' for row in rows)} passed")
    for process, sizes in zip(("parent", "worker"), np.transpose(megabytes), strict=True):
        fifths = [part.mean() for part in np.array_split(sizes, 5)]
        print(f"{process}: mean MB by fifths: {np.round(fifths)}; last / first {fifths[4] / fifths[0]:.2f}")
