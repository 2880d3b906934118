"""A simulated plant under control, with nothing to configure."""

from typing import Annotated

import typer

from plantgate.cli.site import Example

commands = typer.Typer()


@commands.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the console and the API. 0 is any free one.")] = 8080,
    plant: Annotated[Example, typer.Option(help="The simulated plant.")] = Example.PUMP,
) -> None:
    """Run a simulated plant, the gateway and its console. Nothing is kept afterwards."""
    import asyncio

    from plantgate.service.demo import run_demo
    from plantgate.service.demo_terminal import terminal

    with terminal():
        asyncio.run(run_demo(plant.value, port))
