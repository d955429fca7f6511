"""Features that have a fee of their own, which no count in the usage shows."""

import re

from labkit.records import Call, Opaque
from labkit.wire.jsontext import dig, objects

_MODELS = re.compile(r"model-router|-search-(preview|api)")
_SETTINGS = {"web_search_options", "enable_search", "guardrailConfig"}
_OUTPUTS = {"image_generation_call", "executed_tools", "google_maps_call", "retrieval_call"}


def has_unlisted_fee(call: Call) -> bool:
    """Whether the request or the reply shows such a feature. A stated charge includes its fee."""
    usage, request = call.reply.usage, call.request_json or {}
    if usage is None or usage.usd_reported is not None:
        return False
    asked = any(request.get(key) not in (None, False) for key in _SETTINGS)
    if (asked or _MODELS.search(call.model or "")) and not usage.web_searches:
        return True
    if "x-amzn-bedrock-guardrailidentifier" in call.request_headers:
        return True
    if any(dig(tool, "systemTool") for tool in objects(dig(request, "toolConfig", "tools"))):
        return True  # Nova's own search and code tools
    outputs = [part for part in call.reply.parts if isinstance(part, Opaque)]
    # Anthropic waives the container's fee for a request that also searches or fetches.
    waived = any(part.kind.startswith(("web_search_tool", "web_fetch_tool")) for part in outputs)
    return any(
        part.kind in _OUTPUTS or (_ran_in_container(part) and not waived) for part in outputs
    )


def _ran_in_container(part: Opaque) -> bool:
    hosted_shell = dig(part.value, "environment", "type") == "container_reference"
    return hosted_shell or part.kind.endswith("code_execution_tool_result")
