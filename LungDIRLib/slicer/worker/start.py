"""The worker's script. Its arguments are folders of packages that go before, and after "--" behind, its own."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Not PYTHONPATH, because Slicer's launcher puts its own packages in front of that.
    split = sys.argv.index("--")
    sys.path[:1] = [*sys.argv[1:split], str(Path(__file__).resolve().parents[3])]
    sys.path += sys.argv[split + 1 :]
    from LungDIRLib.slicer.worker.server import serve

    serve()
