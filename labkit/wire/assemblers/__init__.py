"""One incremental assembler a protocol: events in, a `Reply` out."""

from labkit.records import Protocol
from labkit.wire.assemblers.anthropic import Anthropic
from labkit.wire.assemblers.base import Assembler
from labkit.wire.assemblers.bedrock import Bedrock
from labkit.wire.assemblers.chat import Chat
from labkit.wire.assemblers.gemini import Gemini
from labkit.wire.assemblers.interactions import Interactions
from labkit.wire.assemblers.ollama import Ollama
from labkit.wire.assemblers.responses import Responses

ASSEMBLERS: dict[Protocol, type[Assembler]] = {
    kind.protocol: kind
    for kind in (Chat, Responses, Anthropic, Gemini, Interactions, Ollama, Bedrock)
}
