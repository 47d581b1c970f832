"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import importlib
import os
import re
import sys
from pathlib import Path

# Every contender gets one BLAS thread, so that CPU time compares like with like.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# These pin OpenBLAS to an older kernel, which would slow the peers by a third or more.
for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(variable, None)


def blas_kernels():
    import scipy.linalg  # noqa: F401 (loads both numpy's BLAS and scipy's)
    from threadpoolctl import threadpool_info

    found = [it for it in threadpool_info() if it["user_api"] == "blas"]
    return ", ".join(
        f"{it['internal_api']} {it['version']} ({it.get('architecture')})" for it in found
    )


print(f"BLAS: {blas_kernels()}")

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
