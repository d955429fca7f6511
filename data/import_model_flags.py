"""Write model-flags.toml from LiteLLM's catalogue: import_model_flags.py CATALOGUE.json VERSION"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

ROWS = {"gemini": "google"} | {
    name: name for name in ("openai", "anthropic", "mistral", "moonshot", "zai", "xai", "deepseek")
}
DATED = r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)"
# Flags that the catalogue lacks, from replies that the vendor has given.
SEEN = {"gpt-5.6-sol": {"supports_max_reasoning_effort": True}}
HEAD = """\
# The settings that models reject, from the flags of LiteLLM {version} (MIT, (c) Berri AI).
# import_model_flags.py writes this file. Its lines apply after those of providers.toml.
"""


def efforts(entry, row):
    """The catalogue marks the low levels where they are missing, and the high ones where not."""
    if "reasoning_effort_levels" in entry:
        return entry["reasoning_effort_levels"]
    usual = {"none": row != "anthropic", "minimal": row != "anthropic", "low": True}
    usual |= {"medium": True, "high": True, "xhigh": False, "max": False}
    flags = {level: entry.get(f"supports_{level}_reasoning_effort") for level in usual}
    if all(flag is None for flag in flags.values()):
        return None
    return [level for level, flag in flags.items() if (usual[level] if flag is None else flag)]


def dialect(name, entry, row):
    found = {}
    if (levels := efforts(entry, row)) is not None:
        found["efforts"] = levels
    # The chat and search models share their family's flags, but do not think.
    never_off = entry.get("supports_none_reasoning_effort") is False
    if entry.get("thinking_always_on") or (never_off and not re.search("chat|search", name)):
        found["thinking"] = "mandatory"
    if entry.get("supports_sampling_params") is False:
        others = ["topP", "topK"] if row == "google" else ["top_p", "top_k"]
        found["rejects"] = ["temperature", *others]
    if entry.get("supports_forced_tool_use") is False:
        found["tool_choices"] = ["auto", "none"]
    if row == "anthropic" and entry.get("supports_assistant_prefill") is False:
        found["prefill"] = "rejected"
    if entry.get("supports_adaptive_thinking") and not entry.get("supports_legacy_thinking"):
        found["thinking_control"] = "effort"
    return ", ".join(f"{key} = {json.dumps(value)}" for key, value in found.items())


def as_toml(catalogue, version):
    rows = defaultdict(lambda: defaultdict(list))
    for key, entry in sorted(catalogue.items()):
        name, row = key.rpartition("/")[2], ROWS.get(entry.get("litellm_provider"))
        undated = re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d)$", "", key)
        if row and (key == undated or undated not in catalogue):
            rows[row][dialect(name, SEEN.get(name, {}) | entry, row)].append(
                name.replace(".", r"\.")
            )
    lines = [HEAD.format(version=version).rstrip()]
    for row, groups in sorted(rows.items()):
        groups.pop("", None)
        lines += ["", f"[{row}]"] if groups else []
        for fields, names in groups.items():
            lines.append(f"'(^|/)({'|'.join(names)})({DATED})?$' = {{ {fields} }}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    text = as_toml(json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2])
    Path(__file__).with_name("model-flags.toml").write_text(text)
