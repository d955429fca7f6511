"""Plain data shared by every layer."""

from labkit.records.call import Call, LabkitError, Origin, Protocol
from labkit.records.reply import (
    Delta,
    Error,
    Finish,
    Frame,
    Note,
    Opaque,
    Part,
    Reasoning,
    Reply,
    Text,
    ToolCall,
)
from labkit.records.usage import COUNTS, INPUTS, Pass, Usage

__all__ = [
    "COUNTS",
    "INPUTS",
    "Call",
    "Delta",
    "Error",
    "Finish",
    "Frame",
    "LabkitError",
    "Note",
    "Opaque",
    "Origin",
    "Part",
    "Pass",
    "Protocol",
    "Reasoning",
    "Reply",
    "Text",
    "ToolCall",
    "Usage",
]
