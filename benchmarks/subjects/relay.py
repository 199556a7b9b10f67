"""The bot that people write by hand: `relay.py plain|floor|synced TELEGRAM_URL MODEL_URL`."""

import asyncio
import json
import sys
from collections import defaultdict

import httpx
from telegram.ext import Application, MessageHandler, filters
from telegram.request import HTTPXRequest

kind, telegram_url, model_url = sys.argv[1:]
LIMITS = httpx.Limits(max_connections=1000, max_keepalive_connections=100)
WAITS = ("connect_timeout", "read_timeout", "write_timeout", "pool_timeout")
history = defaultdict(list)


def transport():
    if kind == "plain":
        return {}
    from httpx_aiohttp import AiohttpTransport

    return {"transport": AiohttpTransport(limits=LIMITS)}


client = httpx.AsyncClient(timeout=120, limits=LIMITS, **transport())


if kind == "synced":
    import sqlite3
    from concurrent.futures import ThreadPoolExecutor

    writer = ThreadPoolExecutor(1)
    db = sqlite3.connect("steps.db", isolation_level=None, check_same_thread=False)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE steps (x)")


async def keep(text):
    """The least that a durable step can be: one row, committed off the event loop."""
    if kind == "synced":
        await asyncio.wrap_future(writer.submit(db.execute, "INSERT INTO steps VALUES (?)", [text]))


async def answer(update, context):
    await keep(update.message.text)
    messages = history[update.effective_chat.id]
    messages.append({"role": "user", "content": update.message.text})
    call, text = {"model": "small", "messages": messages, "stream": True}, ""
    await keep("reserved")
    async with client.stream("POST", f"{model_url}/chat/completions", json=call) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                text += json.loads(line[6:])["choices"][0]["delta"].get("content") or ""
    messages.append({"role": "assistant", "content": text})
    await keep(text)
    await update.message.reply_text(text)


def request():
    return HTTPXRequest(**dict.fromkeys(WAITS, 60), httpx_kwargs=transport())


builder = Application.builder().token("1:a").base_url(f"{telegram_url}/bot")
app = builder.request(request()).get_updates_request(request()).concurrent_updates(1000).build()
app.add_handler(MessageHandler(filters.TEXT, answer))
app.run_polling()
