"""Print the JSON Schema of configs, for editors."""

import argparse
import json

from funcnet.cli.common import show


def run(arguments: argparse.Namespace) -> None:
    from funcnet.run.json_schema import json_schema

    show(json.dumps(json_schema(), indent=1))
