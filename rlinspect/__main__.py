"""`python -m rlinspect`, which is the `rlinspect` command."""

import sys

from .cli import main

sys.exit(main())
