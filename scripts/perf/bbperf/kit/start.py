"""bbkit is also its own agent and its own client, which must start without loading the rest."""

import sys

from bbforward.channel import Failure


def main(version: str) -> None:
    try:
        match sys.argv[1:]:
            case ["--client", caller, first_rank, count]:
                from . import client

                client.serve(caller, int(first_rank), int(count))
            case ["--agent", caller]:
                from bbforward import agent

                agent.serve(caller)
            case _:
                from . import cli

                cli.main(version)
    except (Failure, OSError) as error:
        sys.exit(f"bbkit: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
