"""`hushfit device`."""

from hushfit.cli.parameters import App
from hushfit.cli.partners.device import aggregate, init, serve, train

app = App(help="Learn from records that stay on people's own phones.", no_args_is_help=True)

for _command in (
    *init.COMMANDS,
    *serve.COMMANDS,
    *aggregate.COMMANDS,
    *train.COMMANDS,
):  # fmt: skip
    app.command()(_command)
