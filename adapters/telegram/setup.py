"""Finds the settings, Telegram's and ours, that would keep the bot from hearing or answering."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from telegram import Bot, ChatMember, ChatMemberRestricted, WebhookInfo

from trunkline.adapters.errors import Rejected
from trunkline.adapters.events import Wants
from trunkline.adapters.messages import Finding, MenuEntry
from trunkline.adapters.telegram.commands import left_out, listed
from trunkline.adapters.telegram.errors import Moved, call_in_chat, translated
from trunkline.adapters.telegram.outgoing import reaction_type
from trunkline.adapters.telegram.people import is_member
from trunkline.adapters.telegram.settings import TELEGRAM, TelegramSettings

PRIVACY = (
    "In groups Telegram shows the bot only commands and replies to it, not mentions. Make it a "
    "group admin, or send /setprivacy to @BotFather, choose Disable, and add it to the group again."
)

_RECENT_SECONDS = 600


async def check_up(
    name: str, settings: TelegramSettings, bot: Bot, menu: Sequence[MenuEntry]
) -> list[Finding]:
    with translated(name):
        webhook = await bot.get_webhook_info()
    findings = [_receiving(name, settings.webhook_url, webhook), _privacy(bot), _menu(menu)]
    if not bot.can_join_groups:
        fix = "Nobody can add the bot to a group. Send /setjoingroups to @BotFather: Enable."
        findings.append(Finding("groups", "warning", fix))
    for each in _allowed(name, settings):
        if not TELEGRAM.allowed_id.fullmatch(each):
            fix = f"{each!r} matches nobody: Telegram's IDs are numbers. The bot tells you yours."
            findings.append(Finding(f"adapters.{name}.allow", "failed", fix))
        elif each.startswith("-"):
            findings.append(await _group(name, bot, int(each)))
    return findings


async def check_wants(
    name: str, settings: TelegramSettings, bot: Bot, wants: Wants
) -> list[Finding]:
    """Checks what handlers need, in the groups that they name and those of `allow`."""
    findings = list(_limits(wants))
    if wants.chatter or wants.reactions or wants.joins:
        for each in sorted({*wants.channels, *_allowed(name, settings)}):
            if each.startswith("-") and each[1:].isdecimal():
                findings.append(await _heard_in(name, bot, int(each), wants))
    if wants.chatter and not bot.can_read_all_group_messages:
        fix = f"Privacy mode is on, so patterns miss most of what is said. {PRIVACY}"
        findings.append(Finding("patterns", "warning", fix))
    return findings


def _limits(wants: Wants) -> Iterator[Finding]:
    if barred := sorted(emoji for emoji in wants.reactions if not reaction_type(emoji)):
        fix = (
            f"Nobody can react with {' '.join(barred)}, as Telegram has only some emoji as "
            "reactions. Choose one from its menu, such as 👍, 👀 or 🔥."
        )
        yield Finding("emoji", "warning", fix)
    if wants.reactions:
        limits = (
            "A reaction comes without its message's text and author, and from a group only if "
            "the bot is an admin there."
        )
        yield Finding("reactions", "warning", limits)
    if wants.bots:
        limits = "By default Telegram does not show a bot what other bots say."
        yield Finding("other bots", "warning", limits)


async def _heard_in(name: str, bot: Bot, group: int, wants: Wants) -> Finding:
    subject = f"handlers in group {group}"
    try:
        member = await call_in_chat(name, str(group), partial(bot.get_chat_member, user_id=bot.id))
    except Rejected as error:
        return Finding(subject, "failed", f"The bot is not in it. Add @{bot.username}. {error}")
    if not is_member(member):
        return Finding(subject, "failed", f"The bot is not in it. Add @{bot.username}.")
    if member.status != ChatMember.ADMINISTRATOR:
        if wants.reactions:
            return Finding(subject, "failed", "Only an admin hears reactions. Make the bot one.")
        if wants.chatter and not bot.can_read_all_group_messages:
            return Finding(subject, "failed", f"Privacy mode applies. {PRIVACY}")
    return Finding(subject, "ok", "The bot hears what they need.")


def _allowed(name: str, settings: TelegramSettings) -> list[str]:
    return [each.strip().removeprefix(f"{name}:") for each in settings.allow or ()]


def _receiving(name: str, url: str | None, webhook: WebhookInfo) -> Finding:
    # Another program's address is never shown, since many put their token in it.
    if webhook.url and webhook.url != url:
        change = "replace" if url else "remove"
        fix = (
            f"Telegram sends this bot's messages to a webhook that is not in adapters.{name}, and "
            f"`trunkline serve` will {change} it. If another program needs it, make another bot."
        )
        return Finding("webhook", "warning", fix)
    if not url:
        return Finding("polling", "ok", "No webhook is in the way.")
    if not webhook.url:
        return Finding("webhook", "warning", "It is not set yet. `trunkline serve` sets it.")
    failed_at = webhook.last_error_date.timestamp() if webhook.last_error_date else 0
    if webhook.pending_update_count and failed_at > time.time() - _RECENT_SECONDS:
        fix = (
            f"Telegram cannot deliver to {url}, and says {webhook.last_error_message!r}. Run "
            "`trunkline serve`, and have that address forwarded, with its path, to http.listen."
        )
        return Finding("webhook", "failed", fix)
    return Finding("webhook", "ok", f"Telegram sends to {url}.")


def _privacy(bot: Bot) -> Finding:
    if bot.can_read_all_group_messages:
        return Finding("privacy mode", "ok", "It is off, so the bot can be mentioned in groups.")
    return Finding("privacy mode", "warning", f"It is on. {PRIVACY}")


def _menu(menu: Sequence[MenuEntry]) -> Finding:
    if names := left_out(menu):
        fix = (
            f"It cannot list {', '.join(names)}, which work only when typed. It holds 100 "
            "commands, whose names have up to 32 of a-z, 0-9 and _."
        )
        return Finding("command menu", "warning", fix)
    return Finding("command menu", "ok", f"Every command fits ({len(listed(menu))}).")


async def _group(name: str, bot: Bot, group: int) -> Finding:
    subject = f"group {group}"
    absent = f"The bot is not in it. Add @{bot.username}, or correct adapters.{name}.allow."
    try:
        with translated(name):
            member = await bot.get_chat_member(group, bot.id)
            chat = await bot.get_chat(group)
    except Moved as moved:
        fix = f"It is now the supergroup {moved.to}. Add that ID to adapters.{name}.allow."
        return Finding(subject, "warning", fix)
    except Rejected as error:
        return Finding(subject, "failed", f"{absent} {error}")

    if not is_member(member):
        return Finding(subject, "failed", absent)
    limited = member if isinstance(member, ChatMemberRestricted) else None
    is_admin = member.status == ChatMember.ADMINISTRATOR
    limits = [] if is_admin else [each for each in (limited, chat.permissions) if each]
    lift = "Allow that in the group's permissions, or make it an admin."
    if not all(each.can_send_messages for each in limits):
        return Finding(subject, "failed", f"The bot may not send messages. {lift}")
    if not (is_admin or bot.can_read_all_group_messages):
        return Finding(subject, "failed", f"Privacy mode applies. {PRIVACY}")
    if not all(each.can_send_documents for each in limits):
        return Finding(subject, "warning", f"The bot may not send files. {lift}")
    return Finding(subject, "ok", "The bot is in it, and can be mentioned.")
