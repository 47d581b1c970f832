"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import importlib
import os
import re
import sys
from pathlib import Path

# Every contender gets one BLAS thread, so that CPU time compares like with like.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

known = sorted(
    path.stem
    for path in Path(__file__).parent.glob("*.py")
    if re.search(r"^def run\(\)", path.read_text(encoding="utf-8"), re.MULTILINE)
)
for name in sys.argv[1:] or known:
    if name not in known:
        sys.exit(f"No benchmark is called {name!r}. Known: {', '.join(known)}.")
    print(f"\n## {name}", flush=True)
    importlib.import_module(f"benchmarks.{name}").run()
