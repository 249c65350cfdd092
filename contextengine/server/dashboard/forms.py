"""Forms that change something, and the proof that one was sent from the dashboard's own page."""

import hmac
import json
import os
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from contextengine.core.scope import Scope


class Forms:
    """Signs each form for one caller, action and target. Another site cannot read a page, so it has no signature.

    The origin guard is not enough: it lets in every port of loopback, and `allowed_origins`.
    """

    def __init__(self, most_bytes: int) -> None:
        self._key = os.urandom(32)
        self._most_bytes = most_bytes

    def fields(self, scope: Scope, action: str, id: str = "", entity: str = "") -> dict[str, str]:
        """The hidden fields of a form."""
        signed = json.dumps([scope.workspace, scope.role, action, id, entity]).encode()
        return {"action": action, "id": id, "entity": entity, "proof": hmac.digest(self._key, signed, "sha256").hex()}

    async def read(self, request: Request, scope: Scope) -> dict[str, str]:
        """Raises HTTPException unless this process gave the form to this caller."""
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(403, "Nothing was changed: the request came from another site.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._most_bytes:
                raise HTTPException(413, f"Nothing was changed: the form is over {self._most_bytes:,} bytes.")
        form = dict(parse_qsl(body.decode(errors="replace")))
        expected = self.fields(scope, form.get("action", ""), form.get("id", ""), form.get("entity", ""))
        if not hmac.compare_digest(form.get("proof", "").encode(), expected["proof"].encode()):
            raise HTTPException(
                403, "Nothing was changed: the form is not this dashboard's, or it has restarted. Load the page again."
            )
        return form | expected
