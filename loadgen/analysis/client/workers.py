"""Whether the workers sent their calls where the run says that they went."""

from collections import defaultdict

from loadgen.store.run import Run


def worker_warnings(run: Run) -> list[str]:
    """One for each other target. Workers of an earlier release recorded none."""
    run_target = run.description["server"]["url"]
    workers_by_target: dict[str, list[str]] = defaultdict(list)
    for event in run.events:
        if event["event"] == "worker" and event.get("target", run_target) != run_target:
            workers_by_target[event["target"]].append(str(event.get("worker")))
    return [
        f"Worker{'s' if len(workers) > 1 else ''} {', '.join(workers)} sent calls to {target}, "
        f"and not to the run's target, {run_target}. Unless both are one fleet, the figures include another server."
        for target, workers in workers_by_target.items()
    ]
