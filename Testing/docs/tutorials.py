"""Running the commands of docs/tutorials.md as they stand there."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

from LungDIRLib.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


def run_tutorial(case, folder):
    """Run, in `folder`, the commands of the section that has `lungdir demo CASE`."""
    sections = (DOCS / "tutorials.md").read_text(encoding="utf-8").split("\n## ")
    (section,) = (each for each in sections if f"\nlungdir demo {case}\n" in each)
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", section)).replace("\\\n", " ")
    with chdir(folder):
        for line in script.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert (program, main(arguments)) == ("lungdir", 0), line
