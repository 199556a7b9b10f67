"""The `[dashboard]` table."""

from trunkline.bindings.settings import Settings


class DashboardSettings(Settings):
    show_direct_chats: bool = False
    """Whether the dashboard and the API show what was written in direct chats."""
