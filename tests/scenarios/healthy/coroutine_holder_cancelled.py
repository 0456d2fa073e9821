"""A coroutine holds a lock and awaits the main thread, which wants it, until it is cancelled."""

import asyncio
import threading

import stage

session, holding = threading.Lock(), threading.Event()


async def stream():
    with session:
        holding.set()
        await reply


loop = asyncio.new_event_loop()
reply = loop.create_future()
threading.Thread(target=loop.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(asyncio.wait_for(stream(), stage.spell()), loop)
holding.wait()
with session:
    loop.call_soon_threadsafe(reply.cancel)
