"""Small, valid pieces of each content type."""

import base64
import io
import struct
import wave
import zlib

import mcp_types as types


def _png() -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    one_grey_pixel = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + one_grey_pixel + chunk(b"IDAT", zlib.compress(b"\x00\x80")) + chunk(b"IEND", b"")


def _wav() -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setnchannels(1)
        sound.setsampwidth(2)
        sound.setframerate(8000)
        sound.writeframes(bytes(16))
    return buffer.getvalue()


IMAGE = types.ImageContent(data=base64.b64encode(_png()).decode(), mime_type="image/png")
AUDIO = types.AudioContent(data=base64.b64encode(_wav()).decode(), mime_type="audio/wav")


def text(value: str) -> types.TextContent:
    return types.TextContent(text=value)


def embedded(uri: str) -> types.EmbeddedResource:
    contents = types.TextResourceContents(uri=uri, mime_type="text/plain", text=f"The body of {uri}.")
    return types.EmbeddedResource(resource=contents)


def reply(value: str, *, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[text(value)], is_error=is_error)
