"""The federation as a whole, and its sites."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import BaseModel, Field

from ldct_core.errors import FedctError
from ldct_core.settings import Settings
from ldct_server.dashboard.response_cache import RecentAnswers
from ldct_server.home import INVITATION_HOURS, ServerHome
from ldct_server.views.status import Status, status
from ldct_server.workspace import Workspace

_PRINTABLE = r"^[^\x00-\x1f]{1,300}$"


class NewInvitation(Settings):
    site: str = Field(pattern=_PRINTABLE)
    hours: float = INVITATION_HOURS
    replace: bool = False
    """Let it replace the key of a site that has joined."""


class Invited(BaseModel):
    invitation: str
    """Shown this once. Send it privately."""


def site_routes(workspace: Workspace, home: ServerHome | None, recent: RecentAnswers) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["Sites"])

    @router.get("/status", response_model=Status)
    async def show_status(request: Request) -> Response:
        """Every job and site, the open invitations, and what needs a person."""
        return await recent.answer(request, lambda: status(workspace))

    @router.post("/invitations", status_code=201)
    def invite(wanted: NewInvitation) -> Invited:
        """Makes a one-time invitation, and voids the site's unused ones."""
        if home is None:
            raise FedctError("A simulation has no sites to invite.")
        invitation = home.invite(workspace.store, wanted.site, hours=wanted.hours, replace=wanted.replace)
        recent.forget()
        return Invited(invitation=invitation.encode())

    @router.delete("/sites/{name}", status_code=204)
    def revoke(name: Annotated[str, Path(pattern=_PRINTABLE)]) -> None:
        """Shuts a site out at once, and voids its invitations."""
        workspace.store.sites.revoke(name)
        recent.forget()

    return router
