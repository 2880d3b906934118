import typer

commands = typer.Typer()
policy_commands = typer.Typer()
