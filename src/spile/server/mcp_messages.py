"""Conversions from Spile's definitions and answers to MCP messages."""

from base64 import b64encode

import mcp_types as types

from spile.core.plan import Answer, Attachment
from spile.errors import SpileError
from spile.tools.apps import page_facts
from spile.tools.arguments import input_schema
from spile.tools.definition import McpResource, Tool, ToolView
from spile.tools.titles import title_of
from spile.util import jsonio

_SHOWN_AS_IMAGE = ("image/png", "image/jpeg", "image/gif", "image/webp")


def tool(definition: Tool | ToolView, *, with_app: bool = False) -> types.Tool:
    # A tool that does not say otherwise counts as one that writes, and destroys.
    hints = (
        types.ToolAnnotations(read_only_hint=False, destructive_hint=definition.destructive)
        if definition.writes
        else types.ToolAnnotations(read_only_hint=True)
    )
    return types.Tool(
        name=definition.name,
        title=title_of(definition.name),
        description=definition.description,
        input_schema=input_schema(definition.arguments),
        annotations=hints,
        _meta=dict(definition.meta) if with_app and definition.meta else None,
    )


def result(answer: Answer, *, with_app: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=answer.text)]
    if answer.attachment:
        content.append(_attachment_block(answer.attachment))
    facts = page_facts(answer) if with_app else {}
    return types.CallToolResult(content=content, _meta=facts or None)


def _attachment_block(attachment: Attachment) -> types.ContentBlock:
    media_type = attachment.media_type.partition(";")[0].strip().lower()
    uri, encoded = f"cap://attachment/{attachment.name}", b64encode(attachment.content).decode()
    if media_type in _SHOWN_AS_IMAGE:
        return types.ImageContent(data=encoded, mime_type=media_type)
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        text = attachment.content.decode(errors="replace")
        if text.encode() == attachment.content:
            return types.EmbeddedResource(
                resource=types.TextResourceContents(uri=uri, mime_type=media_type, text=text)
            )
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, mime_type=media_type, blob=encoded)
    )


def failure(error: SpileError) -> types.CallToolResult:
    text = jsonio.to_text({"error": error.to_json()})
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def resource(definition: McpResource) -> types.Resource:
    return types.Resource(
        uri=definition.uri,
        name=definition.name,
        description=definition.description,
        mime_type=definition.media_type,
    )


def template(definition: McpResource) -> types.ResourceTemplate:
    return types.ResourceTemplate(
        uri_template=definition.uri,
        name=definition.name,
        description=definition.description,
        mime_type=definition.media_type,
    )


def contents(uri: str, definition: McpResource, answer: Answer) -> types.ReadResourceResult:
    media_type = definition.media_type if isinstance(answer.value, str) else "application/json"
    meta = dict(definition.meta) if definition.meta else None
    return types.ReadResourceResult(
        contents=[types.TextResourceContents(uri=uri, mime_type=media_type, text=answer.text, _meta=meta)]
    )


def prompt(definition: Tool) -> types.Prompt:
    arguments = [
        types.PromptArgument(name=each.name, description=each.description or None, required=each.required)
        for each in definition.arguments
    ]
    return types.Prompt(name=definition.name, description=definition.description, arguments=arguments)


def prompt_text(answer: Answer) -> types.GetPromptResult:
    return types.GetPromptResult(
        messages=[types.PromptMessage(role="user", content=types.TextContent(text=answer.text))]
    )
