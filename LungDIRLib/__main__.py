"""`python -m LungDIRLib` is the `lungdir` command."""

import sys

from .cli.main import command

sys.exit(command())
