"""Assemblers turn the bytes of a model's response into a `Reply`, whatever the protocol.

A response passes through these modules in order. None of them touches the network.

    exchange     tells what kind of call an HTTP exchange is, and in which protocol
    framing      splits the body into events
    protocols/   has one assembler for each protocol, which builds the reply from the events
    parts        holds the text, reasoning and tool calls while they arrive
    usage        reads the token counts; `unknown_fields` reports any that it does not know
    finish       translates the finish reason
    errors       classifies a failure

`stream` has the entry points: `assemble` for a whole body, and `Stream` for one that is still
arriving. `endpoints` reads calls that only need their usage, such as embeddings.
"""

from labkit.assemblers.exchange import interpret
from labkit.assemblers.stream import Stream, assemble, frames

__all__ = ["Stream", "assemble", "frames", "interpret"]
