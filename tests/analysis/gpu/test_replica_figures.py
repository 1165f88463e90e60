import json

import pytest
from support.command import loadgen, run


def test_a_config_ties_replicas_to_their_gpus_and_prices_give_costs(fleet, tmp_path):
    url = fleet(cost_scale=0.1)
    replicas = [
        {"name": f"replica-{n}", "metrics": f"{url}/metrics", "engine": n, "gpus": [f"{url}/gpu/metrics#gpu={n}"]}
        for n in range(2)
    ]
    (tmp_path / "c.yaml").write_text(json.dumps({"target": url, "replicas": replicas, "gpu_hour_price": 3.6}))
    summary = run("smoke", "--config", "c.yaml", "--users", 8, "--sessions", 8, "--max-idle", "20ms").summary
    joules = summary["energy"]["joules"]
    tokens = joules / summary["energy"]["joules_per_output_token"]
    gpus_cost = 2 * summary["window"]["seconds"] * 0.001
    assert list(summary["replicas"]) == ["replica-0", "replica-1"]
    assert sum(replica["energy"]["joules"] for replica in summary["replicas"].values()) == pytest.approx(joules)
    assert tokens == pytest.approx(sum(replica["output_tokens"] for replica in summary["replicas"].values()))
    assert summary["cost"]["per_million_output_tokens"] == pytest.approx(gpus_cost / tokens * 1e6)

    repriced = json.loads(loadgen("report", "out", "--kwh-price", 0.36, "--json").stdout)["cost"]
    assert repriced["parts"] == pytest.approx({"gpus": gpus_cost, "electricity": joules * 1e-7})
