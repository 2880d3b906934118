"""Each plant's link, and which of its servers is active."""

from fastapi import APIRouter, Response

from plantgate.runtime.scanner import Scanner
from plantgate.web.auth import Viewer
from plantgate.web.context import Here
from plantgate.web.schemas import Json, PlantState, ServerState

router = APIRouter(tags=["plants"])


@router.get("/plants", response_model=list[PlantState])
async def list_plants(here: Here, _: Viewer) -> Response:
    """Every plant, with its endpoint first and then its standbys."""
    return Json([_plant_state(scanner) for scanner in here.gateway.scanners.values()])


def _plant_state(scanner: Scanner) -> PlantState:
    servers = [
        ServerState(endpoint=s.endpoint, active=s.active, failure=s.failure or None, service_level=s.service_level)
        for s in scanner.link.plant.servers()
    ]
    active = next((server["endpoint"] for server in servers if server["active"]), None)
    return PlantState(name=scanner.name, ready=not scanner.unready, active_endpoint=active, servers=servers)
