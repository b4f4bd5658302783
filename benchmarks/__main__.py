"""python -m benchmarks [NAME ...]"""

import importlib
import logging
import pkgutil
import sys
from pathlib import Path

from tests.support.local_ray import keep_ray_local, local_ray

found = pkgutil.iter_modules([str(Path(__file__).parent)])
known = [
    module.name
    for module in found
    if module.name not in ("__main__", "measure", "packets", "side_by_side", "workloads")
]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"No benchmark is named {', '.join(unknown)}. Choose from: {', '.join(known)}.")
keep_ray_local()
with local_ray():
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or known:
        print(f"\n{name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").run()
