"""Holds what one `Context` works with, and reads the IDs and texts that an author gives it."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING

from trunkline.adapters.messages import PastMessage
from trunkline.adapters.platforms import spell_id
from trunkline.adapters.settings import AdapterSettings
from trunkline.agents.turn import CallContext
from trunkline.bindings.delivery import DeliveryId, person_id
from trunkline.bindings.errors import BindingError
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.calls import Calls
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import Mention, Post
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import ContextError
from trunkline.bot.services.audience import Audience
from trunkline.bot.services.groups import Groups
from trunkline.bot.store.protocol import Store

if TYPE_CHECKING:  # a turn reads the declarations, which import `Context`
    from trunkline.bot.chat.turns.errands import Errands


@value_class(kw_only=True)
class Scene:
    """Says who is acting, and through which `Calls`. One serves one run of an author's function."""

    calls: Calls
    role: Role | None
    approved_by: tuple[str, ...]
    message: PastMessage | None
    """The message concerned, which was said at the origin."""
    tool_call: CallContext | None
    """The call that it serves, if it is a tool's."""

    store: Store
    platforms: Mapping[str, Platform]
    adapters: Mapping[str, AdapterSettings]
    """The config's. A command of the CLI has connected to none of them."""
    groups: Groups
    redact: Redact
    errands: "Errands"
    audience: Callable[[Origin], Audience]

    _mentions: dict[str, Mention] = field(default_factory=dict, init=False)

    @property
    def in_turn(self) -> bool:
        """Whether its posts keep their order with an agent's answer, and not a command's reply."""
        return self.tool_call is not None

    def mention(self, id: str) -> str:
        """Give the token that `post_of` makes a mention of."""
        is_program = id == self.calls.origin.person and ":" not in id
        named = id if is_program else str(self.identify(id))
        mention = Mention.of(named, secret=self.calls.secret)
        self._mentions[mention.token] = mention
        return mention.token

    def post_of(self, text: str) -> Post:
        """Make a post of an author's Markdown, with its mentions and without secrets."""
        text = self.redact(text).encode(errors="replace").decode()
        used = (each for token, each in self._mentions.items() if token in text)
        return Post(text=text, mentions=tuple(used))

    def with_ids(self, text: str) -> str:
        """Write an ID for each mention, in a text that goes to a model or to the store."""
        return Post(text=text, mentions=tuple(self._mentions.values())).with_ids(text)

    def identify(self, id: str) -> DeliveryId:
        """Read the ID of a person or a place. A mention, as a command's argument has it, is one."""
        if isinstance(id, str):
            here = self.platforms.get(self.calls.origin.adapter)
            if here and (user := here.adapter.mentioned_user(id.strip())):
                return DeliveryId.parse(person_id(here.name, user))
            try:
                if (found := DeliveryId.parse(spell_id(id, self.adapters))).adapter:
                    return found
            except BindingError:
                pass
        raise ContextError(
            f"{self.redact(repr(id))[:100]} is not an ID. Write a person like slack:U01, "
            "a channel like slack:C01, and a thread like slack:C01:t:1712.0042."
        )
