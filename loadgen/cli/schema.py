"""`loadgen schema`"""

from loadgen.cli import output


def schema() -> None:
    """Print the JSON Schema of profiles, for an editor to check and complete them."""
    from loadgen.workload.json_schema import profile_schema

    output.print_json(profile_schema())
