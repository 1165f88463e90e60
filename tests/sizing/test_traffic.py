from support.command import ROOT

from loadgen.sizing.traffic import read_traffic


def test_a_finished_run_gives_its_own_duty_cycle():
    traffic = read_traffic(str(ROOT / "results/reference/copilot-vllm-cpu"), interactivity=20)
    assert 0 < traffic.duty_cycle < 1
    assert any("scaled back" in note for note in traffic.notes)


def test_slower_decoding_keeps_calls_in_flight_for_longer():
    slow = read_traffic("chat", interactivity=10)
    quick = read_traffic("chat", interactivity=100)
    assert slow.duty_cycle > quick.duty_cycle
    assert slow.calls_per_s < quick.calls_per_s
