"""The worker's script. Its arguments are folders of packages that go before the interpreter's own."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Not PYTHONPATH, because Slicer's launcher puts its own packages in front of that.
    sys.path[:1] = [*sys.argv[1:], str(Path(__file__).resolve().parents[2])]
    from LungDIRLib.worker.server import serve

    serve()
