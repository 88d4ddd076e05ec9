"""Print a flow's graph as Mermaid, or with --svg as a picture."""

from argparse import ArgumentParser, Namespace

from flowcore.cli import exits, terminal
from flowcore.cli.loading import FLOW_FORMS, load_flow
from flowcore.viewer import as_mermaid, as_svg


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("flow", metavar="FLOW", help=FLOW_FORMS)
    parser.add_argument("--svg", action="store_true", help="print SVG")


def main(args: Namespace) -> int:
    flow = load_flow(args.flow).flow
    terminal.say(as_svg(flow) if args.svg else as_mermaid(flow))
    return exits.DONE
