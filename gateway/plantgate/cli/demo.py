"""A simulated plant under control, with nothing to configure."""

from typing import Annotated, Literal

import typer

commands = typer.Typer()

DemoPlant = Literal["pump", "tanks", "reactor"]  # the examples with a target that the console can set


@commands.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the console and the API. 0 is any free one.")] = 8080,
    plant: Annotated[DemoPlant, typer.Option(help="The simulated plant.")] = "pump",
) -> None:
    """Run a simulated plant, the gateway and its console. Nothing is kept afterwards."""
    import asyncio

    from plantgate.demo.run import run_demo
    from plantgate.demo.terminal import terminal

    with terminal():
        asyncio.run(run_demo(plant, port))
