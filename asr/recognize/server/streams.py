"""Live audio over WebSockets. The windows of all clients run as one batch, in one thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from asr.data.audio import PcmDecoder
from asr.errors import UserError
from asr.recognize import live
from asr.recognize.formats import event_record
from asr.recognize.server.access import MAX_MESSAGE_BYTES, Limits, Refusal, Seats


class Batcher:
    """Gives each waiting stream one window a turn, so a client's backlog delays only itself."""

    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[live.Stream, asyncio.Future[None]]] = asyncio.Queue()

    async def catch_up(self, stream: live.Stream) -> None:
        await asyncio.sleep(0)  # reading buffered messages never yields to the other clients
        while stream.is_due:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.put_nowait((stream, turn))
            await turn

    async def run(self) -> None:
        with ThreadPoolExecutor(1) as thread:
            while True:
                batch = [await self._waiting.get()]
                batch += [self._waiting.get_nowait() for _ in range(self._waiting.qsize())]
                work = asyncio.wrap_future(thread.submit(live.step, [pair[0] for pair in batch]))
                await asyncio.wait([work])
                error = work.exception()  # such as a full GPU, which the next batch may escape
                for turn in (turn for _, turn in batch if not turn.cancelled()):
                    if error:
                        turn.set_exception(error)
                    else:
                        turn.set_result(None)


class Streams:
    def __init__(self, new_stream: Callable[[], live.Stream], rate: int, limits: Limits) -> None:
        self._new_stream, self._rate, self._idle_seconds = new_stream, rate, limits.idle_seconds
        self.seats, self.batcher = Seats(limits.max_streams, "streams"), Batcher()
        self._second_passes = ThreadPoolExecutor(1)

    async def handle(self, request: web.Request) -> web.WebSocketResponse:
        # aiohttp refuses a message of exactly its maximum.
        socket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES + 1, compress=False)
        await socket.prepare(request)
        code = WSCloseCode.OK
        with suppress(ConnectionError, TimeoutError):  # the client has left, or reads nothing
            try:
                with self.seats.take():
                    await self._converse(socket, request.query.get("rate", str(self._rate)))
            except UserError as error:
                is_full = isinstance(error, Refusal)
                code = WSCloseCode.TRY_AGAIN_LATER if is_full else WSCloseCode.POLICY_VIOLATION
                await self._send(socket, {"type": "error", "message": str(error)})
            async with asyncio.timeout(self._idle_seconds):
                await socket.close(code=code)
        if request.transport and request.transport.get_write_buffer_size():
            request.transport.abort()  # closing would wait for the client to read it
        return socket

    async def _converse(self, socket: web.WebSocketResponse, rate: str) -> None:
        """The next message is read only once the last is answered, so nothing queues up here."""
        if not (rate.isdecimal() and len(rate) < 10):
            raise UserError("rate must be a whole number of samples per second")
        decoder, stream = PcmDecoder(int(rate), self._rate, "rate"), self._new_stream()
        while (data := await self._receive(socket)) is not None:
            stream.put(decoder.decode(data))
            await self._answer(socket, stream)
        stream.put(decoder.finish())
        stream.close()
        await self._answer(socket, stream)
        await self._send(socket, {"type": "done"})

    async def _answer(self, socket: web.WebSocketResponse, stream: live.Stream) -> None:
        await self.batcher.catch_up(stream)
        if stream.needs_second_pass:
            events = await asyncio.wrap_future(self._second_passes.submit(stream.take_events))
        else:
            events = stream.take_events()
        for event in events:
            await self._send(socket, event_record(event))

    async def _receive(self, socket: web.WebSocketResponse) -> bytes | None:
        """The next audio, or None at its end."""
        try:
            async with asyncio.timeout(self._idle_seconds):  # pings do not restart it
                message = await socket.receive()
        except TimeoutError:
            raise UserError(f"no audio for {self._idle_seconds:g} s; connect again") from None
        if message.type == WSMsgType.BINARY:
            return message.data
        if message.type != WSMsgType.TEXT:
            raise ConnectionResetError
        if message.data != "end":
            raise UserError("send audio as binary messages of 16-bit samples, then the text `end`")
        return None

    async def _send(self, socket: web.WebSocketResponse, record: dict[str, object]) -> None:
        async with asyncio.timeout(self._idle_seconds):
            await socket.send_str(msgspec.json.encode(record).decode())
