import pytest
from support.synthetic import Synthetic


def test_each_bin_has_the_mean_of_its_second():
    run = Synthetic(duration_s=4).add_call(start_s=0.5, duration_s=2, cached_tokens=250)
    timeline = run.add_engine(waiting=3).add_gpu(watts=200).analyse("run").timeline
    fleet = timeline[timeline["replica"] == ""]
    assert list(fleet["time_s"]) == [0.5, 1.5, 2.5, 3.5]
    assert list(fleet["in_flight"]) == [0.5, 1, 0.5, 0]
    assert list(fleet["hit_rate"].dropna()) == [0.25]
    assert list(fleet["waiting"]) == [3] * 4
    assert list(fleet["power_w"]) == pytest.approx([200] * 4)
