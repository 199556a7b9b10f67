"""Keeps the rules and the state that all turns share: access, approvals, bindings, money."""
