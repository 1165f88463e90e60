"""`loadgen schema`"""

from loadgen.cli.output import print_json


def schema() -> None:
    from loadgen.workload.json_schema import profile_schema

    print_json(profile_schema())
