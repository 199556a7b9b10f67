"""A slash command in plain async Bolt, over Socket Mode: `bolt.py SLACK_URL`."""

import asyncio
import sys

import aiohttp
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient


async def main():
    async with aiohttp.ClientSession() as session:  # or each call would open a connection
        app = AsyncApp(client=AsyncWebClient("xoxb-1", f"{sys.argv[1]}/", session=session))

        @app.command("/health")
        async def health(ack, command, say):
            await ack()
            await say(f"{command['text']} is fine. END")

        await AsyncSocketModeHandler(app, "xapp-1").start_async()


asyncio.run(main())
