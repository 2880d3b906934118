import typer

policy_commands = typer.Typer()
