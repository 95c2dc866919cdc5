"""Run a command, and print its seconds, CPU seconds and peak megabytes as the last line.

A process inherits its parent's peak, so a large benchmark starts commands through this small one.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    code = subprocess.call(sys.argv[1:])
    seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"\n{seconds} {usage.ru_utime + usage.ru_stime} {peak_mb}", end="")
    sys.exit(code)
