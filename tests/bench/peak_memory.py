"""Runs a command, and writes its peak memory in kB to the file named first.

A process inherits the peak of the one that started it, so that one has to be small.
"""

import os
import sys

_, _, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    report.write(str(usage.ru_maxrss))
