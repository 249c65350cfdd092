"""How to log in to a remote server: the object under a server's `oauth` key."""

from contextengine.config.section import Section


class OAuthSettings(Section):
    client_id: str | None = None
    client_secret: str | None = None
