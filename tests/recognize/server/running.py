"""A server of the trained demo model on 127.0.0.1, and clients for it."""

import asyncio
import io
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import soundfile

from asr.recognize.server.access import Limits
from asr.recognize.server.app import create_app, listening
from tests.recognize.speech import RATE, recognizer_of

UPLOAD, STREAM = "/v1/audio/transcriptions", "/v1/stream"
LIMITS = {"max_streams": 64, "max_uploads": 64, "max_upload_mb": 100, "max_upload_minutes": 60}


@asynccontextmanager
async def serving(exp, token=None, two_pass=False, **changes):
    """Yield a client of a new server, and the server's address."""
    recognizer, limits = recognizer_of(exp), Limits(**LIMITS | {"idle_seconds": 120} | changes)
    new_stream = partial(recognizer.stream, endpoint_ms=500, two_pass=two_pass)
    app = create_app(recognizer, new_stream, limits, token)
    async with listening(app, "127.0.0.1", 0, 120) as url, aiohttp.ClientSession(url) as client:
        yield client, url


async def speak(socket, raw, size=3200):
    """Send a recording, and return the events."""
    for start in range(0, len(raw), size):
        await socket.send_bytes(raw[start : start + size])
        await asyncio.sleep(0)
    await socket.send_str("end")
    return [message.json() async for message in socket]


def finals(events):
    return [event["text"] for event in events if event["type"] == "final"]


def wav(samples, rate=RATE, kind="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind)
    return file.getvalue()


async def upload(client, content, headers=None, **fields):
    form = aiohttp.FormData(fields)
    form.add_field("file", io.BytesIO(content), filename="a.wav")
    async with client.post(UPLOAD, data=form, headers=headers) as response:
        body = await response.json()
        return response.status, body["text"] if response.ok else body["error"]["message"]


async def until_load(client, streams, uploads):
    async with asyncio.timeout(60):
        while True:
            health = await (await client.get("/health")).json()
            if (health["streams"], health["uploads"]) == (streams, uploads):
                return
            await asyncio.sleep(0.02)
