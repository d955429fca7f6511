"""Rules about a request's settings. Each is named for the field of `Dialect` that sets it."""

from collections.abc import Collection
from hashlib import sha256

from labkit.converters.dialects.editing import Field, Request
from labkit.converters.dialects.thinking import is_thinking
from labkit.records.jsontext import Json

_CHOICES = {"any": "required", "tool": "named", "function": "named"}


def _rename(old: Field, new: Field) -> None:
    if old:
        clash = new.value not in (None, old.value)
        if not clash:
            new.set(old.value)
        old.remove_unused(f"the provider calls it {new.key}", lossy=clash)


def token_limit(request: Request, name: str) -> None:
    other = "max_completion_tokens" if name == "max_tokens" else "max_tokens"
    _rename(request[other], request[name])


def seed(request: Request, name: str) -> None:
    _rename(request["seed"], request[name])


def _sampling(request: Request) -> Field:
    """The object that holds the sampling settings."""
    return request["generationConfig"] if request.protocol == "gemini" else request


def rejects(request: Request, names: Collection[str]) -> None:
    for name in names:
        _sampling(request)[name].remove("the model fixes or rejects it, so it is left out")


def rejects_when_thinking(request: Request, names: Collection[str]) -> None:
    if is_thinking(request):
        rejects(request, names)


def max_temperature(request: Request, most: float) -> None:
    temperature = _sampling(request)["temperature"]
    if isinstance(temperature.value, int | float) and temperature.value > most:
        temperature.set(most, f"lowered to the provider's maximum of {most:g}")


def advised_temperature(request: Request, advised: float) -> None:
    temperature = _sampling(request)["temperature"]
    if temperature.value != advised:
        temperature.remove(f"the model is tuned for its default of {advised:g}", rejected=False)


def stream_options(request: Request, behaviour: str) -> None:
    options = request["stream_options"]
    if behaviour == "strip":
        options.remove_unused("the provider has no such option, and always sends token counts")
    elif request.get("stream") is not True:
        options.remove("it means nothing without a stream", rejected=False)
    elif not options.get("include_usage"):
        options["include_usage"].set(
            True, "added, since the stream has no usage without it", rejected=False, lossy=False
        )


def prompt_cache_key(request: Request, _: str) -> None:
    for key in ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"):
        request[key].remove_unused("the provider does not take OpenAI's cache settings")


def cache_retentions(request: Request, offered: Collection[str]) -> None:
    retention = request["prompt_cache_retention"]
    if retention.value not in offered:
        retention.remove(f"the model keeps its cache only for {', '.join(offered)}")


def max_user_length(request: Request, most: int) -> None:
    for user in (request["user"], request["safety_identifier"]):
        if user and len(name := str(user.value)) > most:
            digest = sha256(name.encode(errors="replace")).hexdigest()[:most]
            user.set(digest, f"it is over {most} characters, so its hash stands for it")


def schema_root_unions(request: Request, _: bool) -> None:
    """Replace a union at the top of a tool's schema by one object with all its properties."""
    for tool in request["tools"]:
        schema = tool["input_schema"]
        for word in ("anyOf", "oneOf", "allOf"):
            if union := schema[word]:
                merged: Json = {}
                for option in (*union, schema):
                    if isinstance(properties := option.get("properties"), dict):
                        merged |= properties
                schema.value.update(type="object", properties=merged)
                union.remove(f"the provider takes no {word} at the top of a tool's schema")


def answer_format(request: Request, kind: str) -> None:
    if request.get("response_format.type") == "json_schema":
        request["response_format"].set(
            {"type": kind}, "the provider has JSON mode but takes no schema"
        )


def tool_choices(request: Request, offered: Collection[str]) -> None:
    field = request["tool_choice"]
    word = str(field.get("type") or field.value)
    choice = _CHOICES.get(word, word)
    if choice in ("none", "required", "named") and choice not in offered:
        auto = {"type": "auto"} if request.protocol == "anthropic" else "auto"
        field.set(auto, f"the model has no '{choice}' tool choice, so it is now auto")


def tool_choices_when_thinking(request: Request, offered: Collection[str]) -> None:
    if is_thinking(request):
        tool_choices(request, offered)


def fields(holder: Field, allowed: Collection[str]) -> None:
    """Remove every other key of the request or of a message, even one that is null."""
    for key in list(holder.value):
        if key not in allowed:
            removed = Field(holder.value.pop(key), holder, key)
            removed.note("the provider rejects fields it does not know")


def message_fields(request: Request, allowed: Collection[str]) -> None:
    for message in request["messages"]:
        fields(message, allowed)
