from types import SimpleNamespace

from loadgen.process import lag


def test_each_reading_has_the_hosts_load_since_the_one_before(monkeypatch):
    host = SimpleNamespace(now=100.0, idle=50.0)
    monkeypatch.setattr(lag, "_CPUS", 4)
    monkeypatch.setattr(lag, "psutil", SimpleNamespace(cpu_times=lambda: host))
    monkeypatch.setattr(lag, "time", SimpleNamespace(monotonic=lambda: host.now, process_time=lambda: 0))
    watch = lag.Lag()
    shares = []
    for idle_s in (0, 6):
        host.now += 2
        host.idle += idle_s
        shares.append(watch.take_reading().host_cpu_share)
    assert shares == [1, 0.25]
