"""Defines posts, which say how a reply should look, and the records kept about them."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from trunkline.adapters.markdown import escape
from trunkline.adapters.messages import Button, Outgoing, Place, Task
from trunkline.agents.log.codec import Codec
from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.store.protocol import Lookup
from trunkline.bot.store.record import KEEP, SWEEP, Erase, Record, Stored
from trunkline.bot.store.writes import Enqueue, Item, PutBlob, Write


@value_class
class Mention:
    """Shows a person, a platform's group or a channel natively, wherever a post has its `token`."""

    token: str
    id: str
    """Such as `slack:U01`. On another platform than its own, the directory names it."""
    notifies: bool = True

    @classmethod
    def of(cls, id: str, *, notifies: bool = True, secret: str = "") -> "Mention":
        """Make one whose token no quoted text can guess. The same `secret` gives the same token.

        The token is one word that every dialect leaves alone, and as long as what replaces it.
        """
        seed = secret or secrets.token_hex(16)
        token = hashlib.blake2b(repr((seed, id, notifies)).encode(), digest_size=20).hexdigest()
        return cls(token, id, notifies)


Blob = tuple[str, str, str]
"""A file's name, and the log and the name under which its bytes wait in the store."""


@value_class
class TurnRef:
    """Names the turn that a post answers."""

    session: str
    ended: float
    """The time of the turn's `TurnEnded`. An index could mean another turn after a deletion."""
    refusal: str = ""
    """Why the post was given up, if it has been."""


@dataclass(slots=True, kw_only=True)
class Post:
    """Describes a reply. A later post with the same key replaces it, by edits if it was sent."""

    text: str
    """Markdown. If it is empty, what was posted under the key is removed."""
    buttons: tuple[Button, ...] = ()
    mentions: tuple[Mention, ...] = ()
    """Nothing else in the text notifies anyone."""
    file: tuple[str, str] | None = None
    """The name and text of a file that goes before it, or if it is refused, messages do."""
    blobs: tuple[Blob, ...] = ()
    """Files of any kind that go before it. For each that is refused, a sentence says so."""
    blob: Blob | None = None
    """One more of those, as earlier releases stored it."""
    private: bool = False
    final: bool = True
    activity: tuple[str, ...] = ()
    footer: str = ""
    title: str = ""
    tasks: tuple[Task, ...] = ()
    answers: TurnRef | None = None

    @property
    def every_blob(self) -> tuple[Blob, ...]:
        return (*self.blobs, self.blob) if self.blob else self.blobs

    def drop_blobs(self) -> list[PutBlob]:
        return [PutBlob(log, blob, None) for _, log, blob in self.every_blob]

    def with_ids(self, text: str) -> str:
        """Write an ID for each of its mentions' tokens, in a text that no platform will render."""
        for mention in self.mentions:
            text = text.replace(mention.token, mention.id)
        return text


@dataclass(slots=True)
class Attempt:
    """Records a call to a platform that may have had an effect which no receipt shows."""

    post: str
    """The post's key."""
    message: Outgoing
    at: float
    message_id: str | None = None


@value_class
class Parent:
    """Names the earlier post, in the same lane, that a reply or a reaction is for."""

    key: str
    title: str = ""
    """What to call its thread, if the reply opens one."""
    emoji: str = ""
    """With this, the post is not to be sent. The parent gets a reaction."""


@dataclass(slots=True)
class Addressed:
    """Pairs a post with where it goes. It is the body of an outbox item."""

    adapter: str
    place: Place
    post: Post
    person: str
    """Whom it answers."""
    at: float = field(default_factory=time.time)
    failure: str = ""
    """Why it was set aside, if it was."""
    stray: Attempt | None = None
    """With this, the post is not to be sent. A call for it outlived its lease, and may have landed
    after another process's."""
    instead: "Addressed | None" = None
    """What to send if this cannot be. The post is then dropped, and not kept as undelivered."""
    parent: Parent | None = None


ADDRESSED = Codec[Addressed](Addressed)


@value_class
class Streamed:
    """Records what an open stream shows, so that any process can append to it."""

    length: int
    digest: str
    """That of its Markdown."""
    tasks: tuple[Task, ...]


@dataclass(slots=True)
class Receipt:
    """Records what the platform has of one post."""

    parts: list[tuple[str, str]] = field(default_factory=list)
    """Each message's ID, and a digest of what it shows."""
    uploaded: bool = False
    refusal: str = ""
    """Why the platform would not take the file of text."""
    stand_ins: int = 0
    """How many of the parts take the place of files. Like a file, they outlast a new text."""
    contested: bool = False
    """Whether an attempt was cut short. Its call may yet arrive, so the post is kept to mend it."""
    blobs: dict[str, str] = field(default_factory=dict)
    """The blobs that are settled, each with why it was refused, or with nothing."""
    uploading: float | None = None
    """When an upload began whose outcome is not known."""
    place: Place | None = None
    """Where it went, if that depended on its `Parent`."""
    failure: str = ""
    """Why its newest form was given up."""
    streams: dict[str, Streamed] = field(default_factory=dict)
    """The parts that are open streams, by ID. One whose text is in doubt is not here."""

    @property
    def message_id(self) -> str | None:
        """The ID of the first message of its own text."""
        return next((id for id, _ in self.parts[self.stand_ins :]), None)


def _drop_if_theirs(stored: Stored[Addressed], person: str) -> tuple[Sequence[Write], int]:
    if not stored.value or stored.value.person != person:
        return [], 0
    return [*stored.drop(), *stored.value.post.drop_blobs()], 1


_THEIRS = Erase(remove=_drop_if_theirs)
RECEIPTS = Record("receipt/", Receipt, ttl=WEEK, erase=SWEEP)
CONTESTED_POSTS = Record("contested/", Addressed, ttl=86400, erase=_THEIRS)
"""The newest form of each post that an earlier attempt's call may still overwrite."""
UNDELIVERED_POSTS = Record("undelivered/", Addressed, ttl=WEEK, erase=_THEIRS)
UNSENT = Record("unsent/", list[TurnRef], erase=SWEEP, per_session=True)
"""Each session's answers that were given up and have not arrived since. It has no expiry."""


async def note_delivery(store: Lookup, answers: TurnRef, *, arrived: bool) -> Write:
    """Make the write that adds an answer to `UNSENT`, or takes it out."""
    before = await UNSENT.get(store, answers.session) or []
    unsent = [each for each in before if each.ended != answers.ended]
    unsent += [] if arrived else [answers]
    return UNSENT.put(answers.session, unsent) if unsent else UNSENT.drop(answers.session)


ANSWERS = Record("answer/", TurnRef, ttl=90 * 86400, erase=KEEP)
"""The turn that each message of an answer belongs to, by `message_name`."""


def message_name(adapter: str, place: Place, message_id: str) -> str:
    return f"{adapter}/{place.channel}/{message_id}"


def plain(text: str) -> Post:
    """Make a post that shows these lines exactly as they are written."""
    return Post(text="\n".join(map(escape, text.splitlines())))


def with_names(post: Post, ids: Iterable[str]) -> Post:
    """Show each of these IDs by name, and notify nobody. After the word "ID", one stays to copy.

    Pass only IDs that the bot has chosen to tell, or anyone could learn a name by typing its ID.
    """
    text, mentions = post.text, list(post.mentions)
    for id in dict.fromkeys(ids):
        mention = Mention.of(id, notifies=False)
        whole = rf"(?<![\w:/])(?<!\bID )(?<!\bID is ){re.escape(escape(id))}(?!\\?[:.%@_-]?\w)"
        text, count = re.subn(whole, mention.token, text)
        mentions += [mention] * bool(count)
    return replace(post, text=text, mentions=tuple(mentions))


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


def reply(
    origin: Origin, key: str, post: Post, *, aside: bool = False, parent: Parent | None = None
) -> list[Enqueue]:
    """Make the write that sends a post to where `origin` spoke, if that was on a platform.

    A conversation's posts go out in order. In a group, one that is `aside` keeps its order only
    among that person's, and holds up nobody else. Posts that share a key must agree on it.
    """
    if not origin.place:
        return []
    own_lane = aside and not origin.place.direct
    addressed = Addressed(origin.adapter, origin.place, post, origin.person, parent=parent)
    item = Item(
        queue="outbox",
        lane=f"{origin.conversation}/{origin.person}" if own_lane else origin.conversation,
        key=digest(origin.conversation, key),
        conversation=origin.conversation,
        body=ADDRESSED.encode(addressed),
        pool=origin.pool,
    )
    return [Enqueue(item)]
