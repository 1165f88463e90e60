"""locust -f runners/locustfile.py --web-host 127.0.0.1 --host http://localhost:4000 --workload copilot"""

from loadgen.locustfile import SessionUser

__all__ = ["SessionUser"]
