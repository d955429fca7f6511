"""Sentences about moving to another provider: what breaks, what it costs and how fast it is."""

import json

import pandas as pd

import labkit
from labkit.analysis.cache.fit import misfit
from labkit.analysis.cache.traffic import cache_traffic
from labkit.analysis.migration import outcomes_of
from labkit.analysis.timing.metrics import timed_turns
from labkit.billing.snapshots import SnapshotLike
from labkit.converters.providers import ANY_SERVER, find_provider, load_providers, provider_name
from labkit.records import INPUTS, Call
from labkit.records.guard import revealed
from labkit.records.labels import value_label
from labkit.records.words import count, dollars, duration, percent
from labkit.traffic import Traffic
from labkit.views import page, tables

Target = tuple[str, str | None]  # a provider and its model
_FIRST_TARGET = "mistral"


def target_menu(
    provider: str | None = None, model: str | None = None, *, snapshot: SnapshotLike = None
) -> dict[str, Target]:
    """A menu of places to move to, for `choose`. Each value is a provider and a model.

    The given `provider` and `model` come first. With only a provider, the model is one of its
    current ones. With only a model, the provider is the one that `snapshot` lists it under.
    """
    rows = load_providers()
    if model and not provider:
        price = labkit.price_of(model, snapshot=snapshot)
        provider = provider_name(price.provider) if price else ANY_SERVER
        provider = provider if provider in rows else ANY_SERVER
    first = find_provider(provider or _FIRST_TARGET)
    targets = [(first.name, model or first.usual_model)]
    targets += [(row.name, row.usual_model) for row in rows.values() if row.usual_model]
    return {_named(target): target for target in targets}


def _named(target: Target) -> str:
    provider, model = value_label("target", target[0]), target[1]
    return f"{page.name(model, 'model')} at {provider}" if model else provider


def conversion(
    call: Call, target: str, *, model: str | None = None, protocol: str | None = None
) -> None:
    """Show the request of `call` as it was sent and as the provider `target` needs it.

    A table lists what changed and what was lost. `model` is the model there, and `protocol` picks
    one of the provider's APIs in place of its own.
    """
    source = call.protocol or ""
    protocol = protocol or find_provider(target).protocol_for(source)
    options = {"from_protocol": source, "to_protocol": protocol, "provider": target}
    done = labkit.convert(call.request or b"", model=model, providers=None, **options)
    bodies = {
        f"As sent ({value_label('protocol', source)})": call.request_json,
        f"For {_named((target, None))} ({value_label('protocol', protocol)})": done.body,
    }
    tables.block({k: json.dumps(body, indent=1, ensure_ascii=False) for k, body in bodies.items()})
    rows = pd.DataFrame(outcomes_of(done, source, protocol), columns=["outcome", "path", "detail"])
    tables.table(rows, labels={"detail": "Why"}, empty="This request needs no change.")


def migration(check: pd.DataFrame, target: str) -> None:
    """Say what would break at the provider `target`. `check` is from `labkit.migration_check`."""
    page.answer("{breaks:own}", breaks=_what_breaks(check, target))
    kinds = check["outcome"].value_counts()
    page.headline(rejections=kinds.get("rejected", 0), losses=kinds.get("lost", 0))


def _what_breaks(check: pd.DataFrame, provider: str) -> str:
    name, said = value_label("target", provider), []
    kinds, calls = check["outcome"].value_counts(), check.groupby("outcome")["calls"].sum()
    of_model = check["path"] == "model"
    unchecked = check[check["outcome"] == "not checked"].groupby("path")["calls"].sum()
    if rejected := kinds.get("rejected"):
        said.append(
            f"As they are, the recorded requests would be rejected by {name} for "
            f"{count(rejected, 'reason')}, which `labkit.convert` can fix."
        )
    if lost := kinds.get("lost"):
        said.append(f"Converting them would lose or alter {count(lost, 'thing')}, listed below.")
    elif rejected:
        said.append("Nothing would be lost.")
    if (of_model & (check["outcome"] == "cannot convert")).any():
        said.insert(0, f"{name} does not serve this model.")
    elif "cannot convert" in calls:
        said.append(f"{count(calls['cannot convert'], 'request')} cannot be converted.")
    if "too long" in calls:
        said.append(
            f"{count(calls['too long'], 'prompt')} would not fit the model's context window."
        )
    if foreign := unchecked.get("protocol"):
        said.append(f"labkit does not convert the protocol of {count(foreign, 'request')}.")
    if unchecked.get(""):
        said.append(
            f"For calls from logs or exports, labkit cannot check that {name} would accept them, "
            "since it lacks the whole request. To check, use `labkit record` on a new run."
        )
    if "model" in unchecked:
        said.append("The model's context window is not known, so check that your prompts fit.")
    elif not said:
        said.append("There is no request to check." if len(check) else "Nothing would break.")
    return " ".join(said)


def switch(
    traffic: Traffic,
    target: Target,
    check: pd.DataFrame,
    billed: pd.DataFrame,
    moved: pd.DataFrame | None,
    *,
    trial: pd.DataFrame | None = None,
    example: bool = False,
) -> None:
    """Say what moving `traffic` to `target`, a provider and a model, would cost and break.

    `check` is from `labkit.migration_check`. `billed` is today's bill, and `moved` is that of
    `labkit.simulate_cache` on the target, or None if it has no price. `trial` is the turns table of
    a run of `labkit bench` there. With `example`, it says that nobody chose this target.
    """
    name, after, basis = _named(target), None, ""
    snapshot = page.current.settings.snapshot
    if moved is not None and (doubt := misfit(cache_traffic(revealed(traffic)), snapshot, None)):
        cost = doubt
    elif moved is None or moved["usd"].isna().all():
        cost = f"labkit has no price for {name}."
        basis = "To give a model a price of your own, run `labkit prices show MODEL`."
    else:
        cost, basis = _cost_there(billed, moved, name)
        after = moved["usd"].sum()
        if not find_provider(target[0]).usual_model:
            basis += " Where the provider has no price list, the model's maker's is used."
    speed = "" if trial is None else _speed_there(billed, trial, target[1])
    words = "**{cost:own}**"
    if example:
        words = "As an example, and not as advice, this page tries one other model. {cost:own}"
    words += " {breaks:own} {speed:own}"
    page.answer(words, cost=cost, breaks=_what_breaks(check, target[0]), speed=speed)
    page.say("{basis:own}", basis=basis)
    page.headline(usd=billed["usd"].sum(min_count=1), usd_after=after, obstacles=len(check))


def _cost_there(billed: pd.DataFrame, moved: pd.DataFrame, name: str) -> tuple[str, str]:
    """The figure, and what it rests on. Only calls with a price on both sides are compared."""
    basis = (
        "Models split the same text into different numbers of tokens, so the estimated cost may "
        "be off by 15%."
    )
    was, now = (table[INPUTS].sum().sum() for table in (billed, moved))
    if was and abs(now / was - 1) > 0.01:
        basis = (
            "Models split the same text into different numbers of tokens. labkit rescales your "
            f"counts for that, by {now / was - 1:+.0%} in all, but the estimated cost may be off "
            "by 15%."
        )
    both = billed["usd"].notna() & moved["usd"].notna()
    before, after = billed["usd"][both].sum(), moved["usd"][both].sum()
    cost = f"On {name}, these calls would cost about "
    if not before > 0:
        today = "They cost nothing today." if both.any() else "They have no price today."
        return f"{cost}{dollars(moved['usd'].sum())}.", f"{basis} {today}"
    if plan := billed["usd"][both & billed["subscription"].fillna(False)].sum():
        basis += f" Of the {dollars(before)}, a subscription covers {dollars(plan)}."
    if left_out := (billed["usd"].isna() & (moved["usd"] > 0)).sum():
        basis += f" The comparison leaves out {count(left_out, 'call')} with no price today."
    change = f"{percent(abs(after / before - 1))} {'more' if after > before else 'less'}"
    return f"{cost}{dollars(after)} instead of {dollars(before)}, which is {change}.", basis


def _speed_there(billed: pd.DataFrame, trial: pd.DataFrame, model: str | None) -> str:
    """A trial that also ran on other models gives the fairer figure for today."""
    asked = trial["requested_model"].isin([page.name(model or "", "model")])
    there, others = (trial[asked], trial[~asked]) if asked.any() else (trial, trial[:0])
    wait, others_wait, own_wait = (timed_turns(t)["ttft"].median() for t in (there, others, billed))
    said = f"In the trial, the first token took {duration(wait)} at the median"
    if pd.isna(wait):
        said = "The trial has no streamed answer whose first token could be timed."
    elif pd.notna(others_wait):
        said += f", against {duration(others_wait)} on the trial's other targets."
    elif pd.notna(own_wait):
        said += f", against {duration(own_wait)} today."
    else:
        said += ". The source has no such times; to compare, run the trial on today's model too."
    if failed := there["error"].count():
        said += f" {failed:,} of the trial's {count(len(there), 'call')} there failed."
    return said
