"""The parts of Telegram's updates that we read, under the Bot API's names.

The SDK's own types cost many times as much to build, and fail over parts that we have no use for.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from trunkline.adapters.telegram.rich import flatten, media_in


class _Part(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)  # people's words stay out of the log


class User(_Part):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.first_name} {self.last_name}".strip()


class Chat(_Part):
    id: int
    type: str
    title: str = ""
    is_forum: bool = False


class Entity(_Part):
    type: str
    offset: int
    length: int
    url: str = ""
    user: User | None = None


class File(_Part):
    """A document, one size of a photo, a recording or a video."""

    file_id: str
    file_name: str = ""
    mime_type: str = ""
    file_size: int | None = None


class Origin(_Part):
    """Who first wrote a message. One of these is set."""

    sender_user: User | None = None
    sender_user_name: str = ""
    sender_chat: Chat | None = None
    chat: Chat | None = None


class ExternalReply(_Part):
    origin: Origin


class Text(_Part):
    """A quoted passage, a poll's option or a checklist's task."""

    text: str


class Poll(_Part):
    question: str
    options: tuple[Text, ...] = ()


class Checklist(_Part):
    title: str
    tasks: tuple[Text, ...] = ()


class Sticker(_Part):
    emoji: str = ""


class Location(_Part):
    latitude: float
    longitude: float


class Venue(_Part):
    title: str
    address: str = ""


class Contact(_Part):
    phone_number: str
    first_name: str = ""
    last_name: str = ""


class Files(_Part):
    """The files of a message, or of one block of a rich message."""

    document: File | None = None
    photo: tuple[File, ...] = ()
    voice: File | None = None
    audio: File | None = None
    video: File | None = None
    video_note: File | None = None


class Message(Files):
    model_config = ConfigDict(extra="allow")  # the other fields tell a notice from a new kind

    message_id: int
    date: int
    chat: Chat
    from_user: User | None = Field(default=None, alias="from")
    sender_chat: Chat | None = None
    author_signature: str = ""
    message_thread_id: int | None = None
    is_topic_message: bool = False

    text: str = ""
    entities: tuple[Entity, ...] = ()
    caption: str = ""
    caption_entities: tuple[Entity, ...] = ()
    rich_files: tuple[Files, ...] = ()
    """Not a field of the Bot API: the files in `rich_message`."""
    media_group_id: str = ""
    poll: Poll | None = None
    checklist: Checklist | None = None
    sticker: Sticker | None = None
    location: Location | None = None
    venue: Venue | None = None
    contact: Contact | None = None

    reply_to_message: "Message | None" = None
    external_reply: ExternalReply | None = None
    quote: Text | None = None
    forward_origin: Origin | None = None
    is_automatic_forward: bool = False

    forum_topic_created: object = None
    migrate_to_chat_id: int | None = None
    migrate_from_chat_id: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_rich(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (rich := fields.get("rich_message")):
            return fields | flatten(rich) | {"rich_files": list(media_in(rich))}
        return fields


class CallbackQuery(_Part):
    id: str
    from_user: User = Field(alias="from")
    message: Message | None = None
    data: str = ""


class Update(_Part):
    update_id: int
    message: Message | None = None
    edited_message: Message | None = None
    callback_query: CallbackQuery | None = None
