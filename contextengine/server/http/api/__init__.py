"""The SDK over HTTP, for other languages. The same models check the requests and make the OpenAPI description."""
