"""A lab for the traffic between programs and language models. docs/python.md lists its names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# A name is imported when it is first used, so that a worker or a client never loads pandas.
_HOMES = {
    "records": "Call Error Frame LabkitError Reply ToolCall Usage",
    "records.conversation": "Conversation",
    "resources": "bundled",
    "providers": "load_providers",
    "tokens": "estimate_prompt estimate_tokens",
    "retry": "DEFAULT_RETRY RECOMMENDED_RETRY RetryPolicy",
    "wire": "Stream assemble frames",
    "wire.dialects": "lint_request",
    "wire.replies": "convert_call write_reply",
    "wire.requests": "convert",
    "traffic": "Traffic load turns_of",
    "traffic.ingestion": "ingest",
    "billing": "assume_cache_writes bill bill_total compare_bills diff_snapshots load_snapshot "
    "price_of reconcile",
    "analysis.arguments": "check_arguments client_behaviours",
    "analysis.cache": "cache_breaks move_vendor savings simulate_cache thread_calls",
    "analysis.migration": "input_counts migration_check tool_positions",
    "analysis.quirks": "find_quirks finish_reasons quirk_catalogue quirk_frame quirk_matrix "
    "quirk_summary rate_limit_headers",
    "analysis.retries": "Workload compare_policies rerun_or_prefill retried_requests "
    "retry_policies simulate_retries",
    "analysis.runs": "compare_runs price_grid",
    "analysis.spend": "between periods spend_by spend_change",
    "analysis.streams": "argument_strategies strategy_survival stream_twins tool_head_starts",
    "analysis.timing": "chunk_gaps latency prefill slow_spans slow_turns spans write_otlp",
    "transport.attempt": "Timeouts",
    "transport.checks": "Limits",
    "transport.client": "Client",
    "transport.proxy": "Proxy",
    "transport.recorder": "Recorder",
    "transport.replay": "Replay",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = [*_HOME_OF]

if TYPE_CHECKING:  # the design's verbs, for editors and type checkers
    from labkit.analysis.cache import cache_breaks as cache_breaks
    from labkit.analysis.quirks import find_quirks as find_quirks
    from labkit.billing import bill as bill
    from labkit.traffic import load as load
    from labkit.wire import assemble as assemble
    from labkit.wire.requests import convert as convert


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'labkit' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"labkit.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
