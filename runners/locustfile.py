"""locust -f runners/locustfile.py --host http://localhost:4000 --workload copilot"""

import sys

from loadgen.process import faults

try:
    from loadgen.locustfile import SessionUser
except Exception as broken_install:
    sys.exit(faults.report(broken_install))

__all__ = ["SessionUser"]
