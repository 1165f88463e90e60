"""`loadgen worker`"""

import sys
from typing import Annotated

import typer

from loadgen.cli import output


def worker(
    master: Annotated[str, typer.Option(metavar="HOST:PORT", help="The --listen address of the run to join.")],
    target: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: the run's. A key is sent only to a target given here.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Default: LOADGEN_API_KEY or OPENAI_API_KEY.")
    ] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="As for run.")] = None,
    ca_file: Annotated[str | None, typer.Option(metavar="FILE", help="Trust this CA for TLS.")] = None,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: the run's, if it needs no password and sees no key.")
    ] = None,
) -> None:
    """Join a run from another host, and play a share of its sessions. Start one for each core."""
    from loadgen.config.fields import proxy_url
    from loadgen.config.settings import resolve
    from loadgen.errors import BadInput
    from loadgen.experiments.prepare import allow_open_files
    from loadgen.net.address import listen_address
    from loadgen.net.proxy import ignored_variables
    from loadgen.preflight.target import chat_endpoint
    from loadgen.process.children import Child
    from loadgen.report.words import plain

    given = {
        "target": target,
        "api_key": api_key,
        "header": header,
        "ca_file": ca_file,
    }
    settings = resolve({name: value for name, value in given.items() if value})
    if (api_key or header) and not target:
        raise BadInput("A worker sends keys and headers only to a --target of its own. Give that too.")
    endpoint = chat_endpoint(settings, settings.target) if settings.target else None
    order = {"master": listen_address(master, "--master"), "endpoint": endpoint, "whole": False, "ca_file": ca_file}
    try:
        order["proxy"] = None if proxy is None else proxy_url(proxy)
    except ValueError as error:
        raise BadInput(f"--proxy: {error}.") from None
    if not proxy and (ignored := ignored_variables()):
        print(ignored, file=sys.stderr)
    allow_open_files(0)
    print(f"Joining {plain(master)}. It is tried for five minutes.", file=sys.stderr)
    with Child("loadgen.drive.worker") as child:
        child.tell(order)
        while (message := child.hear(1.0)) == {}:
            pass
    ended = message["ended"] if message else {"stopped": "the master did not answer"}
    if "refused" in ended:
        raise BadInput(ended["refused"])
    print(f"Stopped: {plain(ended['stopped'])}." if ended else "The run has ended.", file=sys.stderr)
    raise typer.Exit(output.NOT_VALID if ended else output.FINE)
