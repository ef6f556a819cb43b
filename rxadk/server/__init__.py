"""An app as an HTTP service, for ADK's clients and AG-UI's. It needs the "server" extra."""

from rxadk._extras import needs_extra

with needs_extra("server", "rxadk.server"):
    from rxadk.server._app import create_app
    from rxadk.server._limits import Limits

__all__ = ["Limits", "create_app"]
