"""`python -m epic_rl` is the epic command."""

from epic_rl.cli.commands import app

app(prog_name="epic")
