from support.command import TINY, run


def test_sources_that_differ_only_in_their_query_are_both_sampled(serve):
    server = serve(pages={"/gpu": lambda: 'DCGM_FI_DEV_POWER_USAGE{gpu="0"} 100\n'})
    sources = [f"--gpu={server.url}/gpu?host={host}" for host in "ab"]
    gpus = run(*TINY, "--sessions", 1, "--calibration", "off", "--target", server.url, *sources).summary["gpus"]
    assert len({gpu["source"] for gpu in gpus}) == 2
