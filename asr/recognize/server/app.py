"""The routes, and running them."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from asr.errors import UserError
from asr.recognize.live import Stream
from asr.recognize.recognizer import Recognizer
from asr.recognize.server.access import Limits, Refusal, check_origin, check_token
from asr.recognize.server.streams import Streams
from asr.recognize.server.uploads import Uploads

log = logging.getLogger(__name__)

PAGE = Path(__file__).with_name("page")
PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
SHUTDOWN_SECONDS = 2.0


def create_app(
    recognizer: Recognizer, new_stream: Callable[[], Stream], limits: Limits, token: str | None
) -> web.Application:
    streams = Streams(new_stream, recognizer.sample_rate, limits)
    uploads = Uploads(recognizer, limits)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            check_origin(request, token)
            if request.match_info.handler in (streams.handle, uploads.handle):
                check_token(request, token)
            return await handler(request)
        except UserError as error:
            status = error.status if isinstance(error, Refusal) else 400
            body = {"error": {"message": str(error), "type": "invalid_request_error"}}
            return web.json_response(body, status=status)

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(
            PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY}
        )

    async def health(request: web.Request) -> web.Response:
        load = {"streams": streams.seats.taken, "uploads": uploads.seats.taken}
        return web.json_response({"status": "ok", **load, "needs_token": bool(token)})

    async def batching(app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(streams.batcher.run())
        yield
        task.cancel()

    app = web.Application(middlewares=[guard])
    app.cleanup_ctx.append(batching)
    app.add_routes(
        [
            web.get("/", page),
            web.static("/page", PAGE),
            web.get("/health", health),
            web.get("/v1/stream", streams.handle),
            web.post("/v1/audio/transcriptions", uploads.handle),
        ]
    )
    return app


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, idle_seconds: float
) -> AsyncIterator[str]:
    """Serve within the block, and yield the address. Port 0 takes a free one."""
    runner = web.AppRunner(
        app,
        access_log=None,  # a query may hold the token
        handler_cancellation=True,
        keepalive_timeout=idle_seconds,
        shutdown_timeout=SHUTDOWN_SECONDS,
    )
    await runner.setup()
    try:
        site = web.TCPSite(runner, host, port)
        try:
            await site.start()
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot listen on {host}:{port} ({error}); choose another") from None
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()


async def serve(
    recognizer: Recognizer,
    new_stream: Callable[[], Stream],
    limits: Limits,
    host: str,
    port: int,
    token: str | None,
) -> None:
    """Run until interrupted or terminated."""
    stream = new_stream()  # bad settings fail now, and no client waits for the search to load
    stream.feed(np.sin(np.arange(recognizer.sample_rate) ** 1.5))
    stream.finish()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    app = create_app(recognizer, new_stream, limits, token)
    async with listening(app, host, port, limits.idle_seconds) as address:
        log.info("Listening on %s", address)
        await stop.wait()
