"""Reads the message that another one replies to or forwards. Pure."""

from trunkline.adapters.messages import Quoted
from trunkline.adapters.telegram.content import describe, files_of, read_text, with_names
from trunkline.adapters.telegram.updates import Message, Origin, User


def parent_of(message: Message) -> Message | None:
    """The message of the same chat and topic that this one replies to."""
    parent = message.reply_to_message
    # Every message in a topic looks like a reply to whoever opened it.
    return parent if parent and not parent.forum_topic_created else None


def quoted_by(message: Message, me: User) -> Quoted | None:
    """What a message forwards or replies to. Of a reply that picks a passage, that passage."""
    if message.forward_origin:
        return Quoted(id="", author=_author(message), text=_words(message, me))
    passage = message.quote.text if message.quote else ""
    if parent := parent_of(message):
        return Quoted(
            id=str(parent.message_id),
            author=_author(parent),
            text=passage or _words(parent, me),
            ours=bool(parent.from_user and parent.from_user.id == me.id),
        )
    if message.external_reply and passage:  # in another chat or topic, so this is all we get
        return Quoted(id="", author=_origin(message.external_reply.origin), text=passage)
    return None


def _words(message: Message, me: User) -> str:
    text, _ = read_text(message, me)
    lines = [with_names(text), *(f"[file: {file.name}]" for file in files_of(message))]
    return "\n".join(filter(None, [*lines, describe(message)]))


def _author(message: Message) -> str:
    if message.forward_origin:
        return _origin(message.forward_origin)
    return _origin(Origin(sender_user=message.from_user, sender_chat=message.sender_chat))


def _origin(origin: Origin) -> str:
    if chat := origin.sender_chat or origin.chat:
        return chat.title
    if origin.sender_user:
        return origin.sender_user.full_name
    return origin.sender_user_name or "someone"
