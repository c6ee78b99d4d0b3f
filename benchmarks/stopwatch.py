"""Runs the command line, and writes to a file how long `plan` took within it.

python -m benchmarks.stopwatch FILE plan ...
"""

import json
import re
import sys
import time
from pathlib import Path

from kubeplace import optimizer
from kubeplace.optimizer.cli import main

if __name__ == "__main__":
    path, plan, figures = Path(sys.argv.pop(1)), optimizer.plan, {}

    def timed(*args, **options):
        started = time.perf_counter()
        result = plan(*args, **options)
        figures["seconds"] = time.perf_counter() - started
        return result

    optimizer.plan = timed
    try:
        main()
    finally:
        # Unlike getrusage, this does not carry over the peak of the process that started us.
        kib = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        path.write_text(json.dumps(figures | {"peak_bytes": int(kib) * 1024}))
