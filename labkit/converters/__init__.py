"""Converters rewrite requests and replies from one protocol or provider to another.

requests/      `convert`: a request in another protocol, by way of a neutral `conversation`, with
               a list of its `losses`
replies/       `write_reply` and `convert_call`: a `Reply` as any protocol would have sent it
dialects/      `lint_request`: the changes that one provider needs within a protocol
providers      the catalogue of providers, from data/providers.toml
subscriptions  which addresses and providers' names belong to a subscription plan
"""
