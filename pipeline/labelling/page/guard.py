"""Lets only the page itself reach the server. Any site that the browser has open can send to loopback."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port will do, since a tunnel may end on another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _objection(scope: Scope, token: str) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # Under another name, this server would be a part of that name's site.
    if not _OWN_HOST.fullmatch(host):
        return "The page answers only under the names 127.0.0.1 and localhost."
    # The address may be a link in a notebook or a terminal's page.
    is_opening = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
    is_from_elsewhere = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if headers.get("origin", f"http://{host}") != f"http://{host}" or (is_from_elsewhere and not is_opening):
        return "The page takes no request from another site."
    given = scope["path"].removeprefix("/").partition("/")[0]
    if not hmac.compare_digest(given.encode(errors="replace"), token.encode()):
        return "This address is wrong or out of date. Open the one that `everlens label` has printed."
    return None


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        objection = _objection(scope, self._token)
        app = JSONResponse({"error": objection}, 403) if objection else self._app
        await app(scope, receive, send_with_headers)
