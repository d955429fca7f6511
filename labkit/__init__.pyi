# The public names. labkit/__init__.py reads this file, and imports each on its first use.

from .analysis.advice import savings as savings
from .analysis.arguments import (
    check_arguments as check_arguments,
    client_behaviours as client_behaviours,
)
from .analysis.cache.breaks import cache_breaks as cache_breaks
from .analysis.cache.simulator import (
    cache_what_ifs as cache_what_ifs,
    move_vendor as move_vendor,
    simulate_cache as simulate_cache,
)
from .analysis.context.costs import (
    context_by_turn as context_by_turn,
    context_costs as context_costs,
)
from .analysis.context.whatif import simulate_context as simulate_context
from .analysis.experiments.causes import Causes as Causes, compare_causes as compare_causes
from .analysis.experiments.verdicts import compare as compare
from .analysis.migration import migration_check as migration_check
from .analysis.protocols import input_counts as input_counts, tool_positions as tool_positions
from .analysis.quirks import (
    find_quirks as find_quirks,
    finish_reasons as finish_reasons,
    quirk_catalogue as quirk_catalogue,
    quirk_frame as quirk_frame,
    quirk_matrix as quirk_matrix,
    quirk_summary as quirk_summary,
    rate_limit_headers as rate_limit_headers,
)
from .analysis.retries import (
    rerun_or_prefill as rerun_or_prefill,
    retried_requests as retried_requests,
)
from .analysis.retry_simulation import (
    Workload as Workload,
    compare_policies as compare_policies,
    retry_policies as retry_policies,
    simulate_retries as simulate_retries,
)
from .analysis.runs import compare_runs as compare_runs, price_grid as price_grid
from .analysis.spend import (
    SpendChange as SpendChange,
    between as between,
    periods as periods,
    spend_by as spend_by,
    spend_change as spend_change,
)
from .analysis.spend.statement import bill_certainty as bill_certainty
from .analysis.streams import (
    argument_strategies as argument_strategies,
    strategy_survival as strategy_survival,
    stream_twins as stream_twins,
    tool_head_starts as tool_head_starts,
)
from .analysis.timing.export import write_otlp as write_otlp
from .analysis.timing.longest import longest_turns as longest_turns
from .analysis.timing.metrics import (
    chunk_gaps as chunk_gaps,
    latency as latency,
    prefill as prefill,
)
from .analysis.timing.slow import slow_turns as slow_turns
from .analysis.timing.tree import slow_spans as slow_spans, spans as spans
from .analysis.work.messages import messages as messages
from .analysis.work.tables import task_calls as task_calls, tasks as tasks, tool_runs as tool_runs
from .assemblers import Stream as Stream, assemble as assemble, frames as frames
from .billing import (
    BillTotal as BillTotal,
    ModelPrice as ModelPrice,
    Snapshot as Snapshot,
    bill as bill,
    bill_total as bill_total,
    compare_bills as compare_bills,
    diff_snapshots as diff_snapshots,
    load_snapshot as load_snapshot,
    price_of as price_of,
    reconcile as reconcile,
)
from .converters.conversation import Conversation as Conversation
from .converters.dialects import Change as Change, lint_request as lint_request
from .converters.providers import Provider as Provider, load_providers as load_providers
from .converters.replies import convert_call as convert_call, write_reply as write_reply
from .converters.requests import Converted as Converted, convert as convert
from .readers.tokens import estimate_prompt as estimate_prompt, estimate_tokens as estimate_tokens
from .records import (
    Call as Call,
    Error as Error,
    Frame as Frame,
    LabkitError as LabkitError,
    Reply as Reply,
    ToolCall as ToolCall,
    Usage as Usage,
)
from .records.resources import bundled as bundled
from .traffic import Traffic as Traffic, load as load, turns_of as turns_of
from .traffic.ingestion import Ingested as Ingested, ingest as ingest
from .traffic.threads.table import Threads as Threads, thread_calls as thread_calls
from .transport.client import Client as Client, Timeouts as Timeouts
from .transport.hooks import record as record
from .transport.limits import Limits as Limits
from .transport.proxy import Proxy as Proxy
from .transport.recorder import Recorder as Recorder
from .transport.replay import Replay as Replay
from .transport.retry import (
    DEFAULT_RETRY as DEFAULT_RETRY,
    RECOMMENDED_RETRY as RECOMMENDED_RETRY,
    RetryPolicy as RetryPolicy,
)
