"""The same bot, inside a program that has work of its own: here, waiting for Enter."""

import asyncio

from bot import bot


async def main() -> None:
    async with bot:
        await asyncio.to_thread(input, "The bot is serving. Press Enter to stop it.\n")
    print("It has stopped.")


if __name__ == "__main__":
    asyncio.run(main())
