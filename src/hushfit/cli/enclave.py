"""`hushfit enclave`."""

import typer

app = typer.Typer(help="Pool several owners' tables inside an attested enclave.", no_args_is_help=True)
policy_app = typer.Typer(help="Write the policy that every owner holds a copy of.", no_args_is_help=True)
app.add_typer(policy_app, name="policy")
