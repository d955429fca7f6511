"""Find whatever is shaped like a credential in text, and put stars in its place.

A mask is as long as what it hides and leaves JSON's escapes alone, so a masked body keeps its size
and still parses. Masking twice changes nothing more. Time is linear in the length of the text.
"""

import base64
import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from labkit.records.jsontext import loads

# Most keys are one long word with a known start. Only words of 20 characters or more are tried, and
# only near their start: further in, an image or encrypted reasoning would match by chance.
_WORD_BYTES = re.sub(rb"[-\w]", b"w", bytes(range(256)))
_LONG_WORD = re.compile(b"w" * 20 + b"+")
_KEY = re.compile(
    rb"""
    (?: (?<=\\)(?:[nrt]|u\w{4}) | (?<=%)\w\w | (?<=[\[;])\d*[mK] )?  # an escape's or a colour's end
    (?: (?: [A-Za-z]{0,12}[-_] ){0,3}?
      # Further in, after an MCP server's name or with a start that is too long to be chance.
      | (?: mcp__ [-\w]{1,80}? __
          | (?: [A-Za-z0-9]{0,40}+[-_] ){1,16}?
            (?= sk-(?:ant|proj|svcacct|or-v1)- | [sr]k_live_ | github_pat_ )
        ) (?= [-\w]{0,80}? (?: \d[A-Z] | [A-Z][A-Z\d] | [0-9a-f]{32} ) )  # it looks random
    )
    (?: (?: sk-(?=(?:ant|proj|svcacct|admin|or-v1)-)              # Anthropic, OpenAI, OpenRouter
          | sk-(?=[-\w]{22}(?![-\w]))(?=[-\w]*?[A-Z])               # LiteLLM
          | pa-(?=[-\w]{43}(?![-\w]))(?=[-\w]*?[A-Z])               # Voyage
          | (?: gh[pousr]_ | github_pat_ | glpat- | xox[abeprs]-    # GitHub, GitLab, Slack
              | dckr_pat_ | sb_secret_ | ATATT(?=3) )               # Docker, Supabase, Atlassian
            (?= [-\w]{0,80}?\d | [A-Za-z]{20} )
          | (?: [cs]?sk[-_] | ek_ | rk_(?:live|test)_ | whsec_      # most vendors; Stripe
              | xai- | gsk_ | pplx- | nvapi- | tgp_v1_ | fw_ | hf_ | r8_ | jina_ | vck_ | tvly-
              | lsv2_ | npm_ | pypi- | xapp- | GOCSPX- | do[opr]_v1_ | sbp_ | shpat_
              | pcsk_ | lin_api_ | ntn_ )
            # These also start ordinary names, so the rest must look random, and not like words.
            (?= [-\w]{0,80}? (?: [A-Za-z0-9]{20} | [0-9a-f]{8}-[0-9a-f]{4}-
                              | \d[A-Z]\w?[a-z]\w?\d ) )
            (?! [-_a-z]++(?![-\w]) (?<!\w{24}) | (?:[A-Z]?[a-z]{3,}+[-_]?){2,}+(?![-\w]) )
        ) (?P<key> [-\w]{20,}+ )
      | AIza (?P<google> [-\w]{35,40}+ ) (?![-\w])
      | A[KS]IA (?P<aws> [A-Z0-9]{16} ) (?![A-Za-z0-9+])
      | (?P<azure> [A-Za-z0-9]{52} JQQJ99 [A-Za-z0-9]{18,30} )
      | (?<=\d:) AA (?P<telegram> [-\w]{33} ) (?![-\w])
      | (?<=\bSG\.) (?P<sendgrid> [-\w]{22} \. [-\w]{43} )
      | (?<=auth_tokens/) (?P<gemini_live> \w{20,}+ )
      | dapi (?P<databricks> [0-9a-f]{32} )
      | (?: ABSK(?=QmVkcm9ja) | bedrock-api-key- ) (?P<bedrock> [\w+/]{40,}+ )
      | (?: (?<=ya29\.) | (?<=\bAQ\.) | (?<=hvs\.) | (?<=\b1//)(?=0) )
        (?P<oauth> [-\w]{30,}+ (?:\.[-\w]{20,})* )
    )
    """,
    re.VERBOSE,
)
_JWT = re.compile(rb"eyJ(?<![-\w]{12})([-\w]{10,}+\.[-\w]*+\.[-\w]{6,}+(?:\.[-\w]{10,}+)*)")
# A key with no known start is told by the name before it. This reads the text in lower case.
_NAMED = re.compile(
    rb"""
    (?: (?: key (?: (?<=api.key)|(?<=apikey)|(?<=access.key)|(?<=accesskey)|(?<=secret.key)
                  | (?<=accountkey)|(?<=subscription.key)|(?<=openai.key)|(?<=[?&]key)
                  | (?<=mistral.key)|(?<=cohere.key)|(?<=together.key)|(?<=azure.key)
                  | (?<=private.key)|(?<=privatekey)|(?<=encryption.key)|(?<=master.key) )
          | token (?<!(?:page|next|tion)[-_]token) (?<!(?:page|next|tion)token)
          | zation (?<=authorization) | secret_key_base
          | secret (?: [\\"]++:\ ?\{\s*+[\\"]++value )? | password
        ) (?: \\++t | \*\* | [\\"'\]\t ] ){0,48}+
        (?: := | [:=] | (?<=\ )is\b:? | :\ str\ = | (?<=\]\ )=>
          | (?: : [\w&\[\]|<>?. ]{2,30}+ = | => ) (?= \ *+ \\*+ ["'`] )  # after a type or an arrow
          | > (?= \ *+ [-+/~%\w.=]++ \ *+ < )                           # in XML
          | , (?= [\\"' ]{1,4}+ [-\w]++ [\\"']++ \) ) )                 # a variable's default
      | bearer(?:\x20|%20) | (?: (?<=:\ )|(?<=["'=]) ) token\x20  # in a header
      | sig=(?<=[?&]sig=)  # in a signed URL
      | key\x20 (?: (?<=api.key\ )|(?<=access.key\ ) )  # on a command line
      | (?<=--) (?:token|secret|password)\x20
      | slack\.com/services/\w++/\w++/
    )  # Then come spaces and quotes of any kind. An escape is passed over whole.
    (?: \\++ (?: [nrt] | u[0-9a-f]{4} | (?![bfu/]) ) | ["'`\t ] | \xe2\x80[\x98-\x9d] | \xc2\xa0
      | (?<=:)\*\*(?=\ ) ){0,48}+
    (?! [\w.]{0,22}? private_?key )  # the name of a type or a function
    ( # In quotes, a value with a digit and a symbol is no code. Stars may be an earlier mask.
      (?<=["']) (?! \$ | [^"']{0,40}? \*\*\* ) (?= [^"']{0,80}? \d ) (?= [^"']{0,80}? [\#@!$^&*] )
      [-+/~%\w.\#@!$^&*()=?]{20,256}+ (?= \\*+ ["'] )
    | # Code has dots too, so a value with punctuation must mix digits and letters, and be no call.
      (?= [-+/~%\w.\#@!$^]{20} ) (?= [-~\w.\#@!$^]{0,80}? \d[a-z\#@!$^]{1,40}+\d )
      [-+/~%\w]*+ (?: (?: [.\#!$^] | @(?![-\w]++\.) )++ [-+/~%\w]++ ){1,8}+ (?!\()
    | (?= [-+/~%a-z_]{0,64}+\d ) (?= [-~%\w]{0,40}? [+/a-z0-9]{10} )  # not the name of a variable
      [-+/~%\w]{20,}+ (?:\.[-\w]{16,}+)* )
    | (?: (?<=:\ )|(?<=["'=]) ) basic(?:\x20|%20) (?=[a-z]{0,64}+[\d=]) ([+/a-z0-9]{12,}+)
    | curl \  (?: [^\n|;]{0,300}? \  )? (?:-u|--user) \  [\\"']{0,4}+ [^\s:"'\\]{1,128}+ :
      (?![${<]) ([^\s"'\\`]{3,256}+)
    | mysql \w{0,8}+ (?> [^\n|;]{0,200}? \ -[uh] ) [^\n|;&]{1,200}? \ -p [\\"']{0,4}+
      (?! [${<] | [\d:]++ (?![^\s"'\\]) ) ([^\s"'\\`]{3,256}+)  # no variable and no port
    # Any cookie may be the one that signs a person in, so all are masked if one is long enough.
    | (?: cookie [\\"']{0,4}+ : | (?<=--)cookie\x20 | (?<=\ )-b\x20 ) [\\"'$ ]{0,6}+
      [-\w.]{1,80}+ = (?= (?: [-+/~%\w.=|,$] | :(?<!cookie:) | ;\ ?+ ){0,2000}?
                          (?<![-+/%\w]) (?= [-+/%a-z_]{0,64}+ \d ) [-+/%\w]{20} )
      ( (?: [-+/~%\w.=|,$] | :(?<!cookie:) | ;\ ?(?=[-\w.]{1,80}+=) )++ )
    """,
    re.VERBOSE,
)
# How each of those names starts. A search for one fixed word is so fast that all these together
# take far less time than one search for `_NAMED`.
_STARTS = b"key token secret password zation bearer sig= slack basic curl mysql cookie -b"
_NAMES = list(map(re.compile, _STARTS.split()))
# `${NAME}`, `{name}` and `%s` stand for a password, and are left. So are a port and an image's tag.
_URL_PASSWORD = re.compile(
    rb""":\\?/\\?/  # JSON may escape a slash
    (?: [^\s/:"\\<>]{0,128}+ : (?!\$[{(A-Z]|\{|%s@|\d+\?) ((?:[^\s/"\\<>`]|\\+u){1,256})
      | ([A-Za-z0-9]{32,256}+) )  # a token in the user's place
    @ (?!sha256:) (?=[\w\[])""",
    re.VERBOSE,
)
# Between a private key's lines there may be line numbers, quotes or escapes, and it may be cut.
_PRIVATE_KEY = re.compile(
    rb"""PRIVATE\ KEY(?:\ BLOCK)?-----
    (?: (?:(?!-----|":).){0,120}? [A-Za-z0-9+/]{40,}+ )++ (?: [^-:]{0,80}+(?=-----END) )?""",
    re.VERBOSE | re.DOTALL,
)
_KEY_LINE = re.compile(rb"\\+(?:u....|.)|([A-Za-z0-9+/]{6,})")

# In a stream: the end of an event, a number that says which block a delta is for, or a delta.
_STREAM_PART = re.compile(
    rb"""\n | :message-type | [iI]ndex":\ ?(?P<index>\d+)
    | "(?P<field>delta|text|content|thinking|reasoning(?:_content)?|summary|refusal|response|token
        |arguments|partial_json|input|transcript|completion|generation|outputText)":\ ?
      "(?P<text>(?:[^"\\]++|\\.)*+)" """,
    re.VERBOSE,
)
_BASE64_EVENT = re.compile(
    rb'"bytes": ?"(?=eyJ)((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"'
)


def mask_secrets(text: str) -> str:
    """`text` with stars for API keys, tokens, JWTs, private keys and the passwords in URLs."""
    return mask_bytes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def mask_each(names: list[str | None]) -> list[str | None]:
    """`mask_secrets` for many names, which are searched together since few hold a secret."""
    text = "\n".join(filter(None, set(names)))
    return names if mask_secrets(text) == text else [name and mask_secrets(name) for name in names]


def mask_columns(
    columns: dict[str, list[Any]], names: Collection[str], ids: str
) -> dict[str, list[Any]]:
    """Mask the columns `names` and, if any held a secret, the column of ids made from them."""
    values = [value for name in names for value in columns.get(name, ())]
    if mask_each(values) == values:
        return columns
    return columns | {name: mask_each(columns[name]) for name in columns.keys() & {*names, ids}}


def mask_bytes(data: bytes) -> bytes:
    """`mask_secrets` for a body, whose length in bytes stays the same."""
    masked = bytearray(data)

    def hide(match: re.Match[bytes] | None, *, fingerprint: bool) -> None:
        if match and match.lastindex:
            start, end = match.span(match.lastindex)
            stars = b"***" + _fingerprint(masked[start:end]) if fingerprint else b""
            masked[start:end] = stars.ljust(end - start, b"*")

    for block in _PRIVATE_KEY.finditer(data):
        for line in _KEY_LINE.finditer(data, block.start() + len("PRIVATE"), block.end()):
            hide(line, fingerprint=False)
    for token in _JWT.finditer(masked):
        hide(token, fingerprint=True)
    for word in _LONG_WORD.finditer(masked.translate(_WORD_BYTES)):
        hide(_KEY.match(masked, word.start()), fingerprint=True)
    lower = masked.lower()
    named = [_NAMED.match(lower, word.start()) for name in _NAMES for word in name.finditer(lower)]
    for password in [*_URL_PASSWORD.finditer(masked), *named]:
        hide(password, fingerprint=False)  # a person may have chosen it, so a hash could betray it
    return bytes(masked)


def mask_stream(body: bytes, mask: Callable[[bytes], bytes]) -> bytes:
    """Apply `mask` to a response, also where a stream has cut a key into several deltas."""
    if isinstance(loads(body), dict):
        return mask(body)
    masked = bytearray(body)
    if encoded := list(_BASE64_EVENT.finditer(body)):  # an event stream that wraps another
        events = mask_stream(b"\n\0".join(base64.b64decode(match[1]) for match in encoded), mask)
        for match, event in zip(encoded, events.split(b"\n\0"), strict=False):
            masked[match.start(1) : match.end(1)] = base64.b64encode(event)
    for spans in _deltas(body):
        text, at = mask(b"".join(body[span] for span in spans)), 0
        for span in spans:
            masked[span] = text[at : (at := at + span.stop - span.start)]
    return _with_checksums(mask(bytes(masked)), body)


def _deltas(body: bytes) -> list[list[slice]]:
    """For each block of a streamed reply, where its pieces stand in the body."""
    # A stream whose deltas are plain strings repeats each whole text under the other names.
    only_deltas = re.search(rb'"delta": ?"', body)
    blocks, indexes = defaultdict(list), list[bytes]()
    for part in _STREAM_PART.finditer(body):
        if part["index"]:
            indexes.append(part["index"])
        elif not part["field"]:
            indexes.clear()
        elif part["field"] == b"delta" or not only_deltas:
            blocks[part["field"], *indexes[:1], *indexes[-1:]].append(slice(*part.span("text")))
    return list(blocks.values())


def _with_checksums(masked: bytes, original: bytes) -> bytes:
    """Each message of a binary event stream starts with its length, and ends with a checksum."""
    mended, start = bytearray(masked), 0
    while (size := int.from_bytes(original[start : start + 4])) > 4:
        message = slice(start, (start := start + size) - 4)
        if zlib.crc32(original[message]).to_bytes(4) != original[start - 4 : start]:
            break
        mended[start - 4 : start] = zlib.crc32(masked[message]).to_bytes(4)
    return bytes(mended)


def _fingerprint(key: bytearray) -> bytes:
    """Six digits that tell two random keys apart, so that a prompt that changed still differs."""
    return hashlib.sha256(key).hexdigest()[:6].encode()
