"""Declares the file tools and the shell. An executor carries them out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trunkline.agents.models.protocol import JsonObject, ToolSpec
from trunkline.agents.tools.tool import Tool, ToolContext, ToolOutput
from trunkline.agents.tools.workspace.calls import CALLS, ApplyPatch, Bash, Grep, parse_call
from trunkline.agents.tools.workspace.patch import parse_patch


def _declare(name: str) -> Tool:
    async def run(arguments: JsonObject, context: ToolContext) -> ToolOutput:
        return await context.executor.run(name, arguments, context.cwd, context.env)

    async def subjects(arguments: JsonObject, context: ToolContext) -> Sequence[str]:
        executor, cwd = context.executor, context.cwd
        match parse_call(name, arguments):
            case Bash(command=command):
                return [command]
            case ApplyPatch(patch=patch):
                paths = [path for change in parse_patch(patch) for path in change.paths]
                return await executor.resolve(paths, cwd)
            case Grep() as call:
                # Or searching a directory would show the files in it that a rule denies.
                files = await executor.find(call.path, call.files, cwd)
                return files or await executor.resolve([call.path], cwd)
            case call:
                return await executor.resolve([call.path], cwd)

    schema = CALLS[name].model_json_schema()
    description = schema.pop("description")
    spec = ToolSpec(name, description, _plain(schema, schema.pop("$defs", {})))
    tool = Tool(spec=spec, run=run, subjects=subjects)
    if name in ("read", "glob", "grep"):
        return replace(tool, read_only=True, permission="read")
    return replace(tool, default="ask", permission=None if name == "bash" else "write")


def _plain(schema: Any, definitions: dict[str, Any]) -> Any:
    """Strip a schema of references, which some servers refuse, and of what a model ignores."""
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {
        key: _plain(value, definitions)
        for key, value in schema.items()
        if key not in ("title", "minLength", "maxLength") and value is not None
    }


WORKSPACE_TOOLS: tuple[Tool, ...] = tuple(map(_declare, CALLS))
