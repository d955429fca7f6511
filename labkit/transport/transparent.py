"""Record a program as it is configured, by standing in as its HTTPS proxy.

Connections to a model's hosts are opened, with certificates of an authority that lasts for one
run. All others are tunnelled unread.
"""

import asyncio
import base64
import logging
import os
import re
import socket
import ssl
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakKeyDictionary

import certifi
import httpx
import trustme
from tornado.ioloop import IOLoop
from tornado.iostream import IOStream, SSLIOStream

from labkit.converters.providers import load_providers, provider_for
from labkit.converters.subscriptions import RECORDING
from labkit.records import LabkitError
from labkit.transport import launch
from labkit.transport.capture import InFlight
from labkit.transport.proxy import CONNECT_TIMEOUT, Forwarder, users_proxy
from labkit.transport.requests import usable_url
from labkit.transport.serving import MAX_BUFFER, Exchange, Refusal

# The catalogue knows the clouds by their whole domains, where sign-ins and storage are too.
_CLOUD = re.compile(r"(^|\.)(amazonaws\.com|api\.aws|googleapis\.com|azure\.com)$")
_MODELS = re.compile(
    r"(^|\.)(bedrock-(runtime|mantle)[^.]*\.[^.]+\.(vpce\.)?(amazonaws\.com|api\.aws)"
    r"|(generativelanguage|cloudcode-pa|([\w-]+-)?aiplatform(\.\w+\.rep)?)\.googleapis\.com"
    r"|(openai|ai|cognitiveservices)\.azure\.com)$"
)
_OTHER_HOSTS = {
    start.partition("/")[0] for start in [*RECORDING["plans"], *RECORDING["other_hosts"]]
}
VIA = "x-labkit-via"  # a header of the stored response, by which the gate knows to be a proxy too
_REPLACE_ROOTS = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]
_ADD_ROOTS = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"]
_IF_SET = ["CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"]  # these win over the others
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_TLS_HANDSHAKE = b"\x16"


class Transparent(Forwarder):
    """An HTTPS proxy that records the calls to the known providers and to `hosts`.

    `tunnelled` holds the hosts that were reached without being read. `own_ports` are those of our
    other servers, which record for themselves.
    """

    def __init__(self, out: str, hosts: Iterable[str], **options: Any) -> None:
        self._hosts = {_host(text) for text in hosts}
        self._usual, self._own = _usual_roots(), _own_roots()
        self.verify = context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        roots = ({"SSL_CERT_FILE": self._usual} | self._own).values()
        context.load_verify_locations(cadata="\n".join(set().union(*roots)))
        super().__init__(out, **options)
        self.tunnelled: set[str] = set()
        self.own_ports: set[int] = set()
        self._authority = trustme.CA(organization_name="labkit record")
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._origins = WeakKeyDictionary[IOStream, str]()  # of the connections that were opened

    def launch(
        self, command: Sequence[str], variables: Mapping[str, str], stdout: int | None = None
    ) -> int:
        """Run a command with `variables` and with this as its proxy, and return its exit status."""
        logging.getLogger("tornado.general").setLevel(logging.ERROR)  # `_open` reports TLS errors
        routes = self.routes()
        ours = self._authority.cert_pem.bytes().decode()
        self.transport(httpx.URL(self.url))  # now, or the first call is timed with its imports
        trusted = {name: set[str]() for name in _ADD_ROOTS}
        trusted |= dict.fromkeys(_REPLACE_ROOTS, self._usual) | self._own
        added = {name.upper(): value for name, value in routes.items()} | routes
        with TemporaryDirectory(prefix="labkit-") as folder:
            for name, roots in trusted.items():
                added[name] = os.fspath(bundle := Path(folder, f"{name}.pem"))
                bundle.write_text("\n".join([ours, *roots, ""]))
            return launch.run(command, {**variables, **added, "NODE_USE_ENV_PROXY": "1"}, stdout)

    def routes(self) -> dict[str, str]:
        """The command's proxy variables."""
        for scheme in ("http", "https"):
            if (proxy := users_proxy(scheme)) and not proxy.url.scheme.startswith("http"):
                raise LabkitError("labkit can use an HTTP proxy here, not SOCKS; try --base-urls")
        direct = [*launch.unproxied(), "localhost", "127.0.0.1", "::1"]
        no_proxy = ",".join(entry for entry in direct if not self._would_hide(entry))
        routes = {"https_proxy": self.url, "no_proxy": no_proxy}
        if self._hosts:  # only a host of the user's own may speak plain HTTP
            routes["http_proxy"] = self.url
        return routes

    def opens(self, host: str) -> bool:
        """Whether connections to this host are decrypted and recorded."""
        listed = _MODELS.search(host) if _CLOUD.search(host) else provider_for(f"//{host}")
        other = any(f".{host}".endswith(f".{known}") for known in _OTHER_HOSTS)
        return bool(listed) or other or host in self._hosts

    def proxy_for(self, url: httpx.URL) -> httpx.Proxy | None:
        return None if self._is_ours(url) else super().proxy_for(url)

    def _is_ours(self, url: httpx.URL) -> bool:
        return url.host == "127.0.0.1" and url.port in self.own_ports

    def store(self, flight: InFlight) -> None:
        flight.call.headers[VIA] = "https-proxy"
        super().store(flight)

    def _would_hide(self, entry: str) -> bool:
        """Whether a NO_PROXY entry covers a host to record, so that the command must not get it.

        labkit itself still obeys the entry, and reaches that host without the user's proxy.
        """
        name = re.sub(r"^\*?\.|(?<!:):\d+$", "", entry.lower())
        hosts = self._hosts.union(_OTHER_HOSTS, *(row.hosts for row in load_providers().values()))
        covered = (host for host in hosts if proxy_bypass_environment(host, {"no": name}))
        return self.opens(name) or any(covered)

    def is_from_a_web_page(self, exchange: Exchange) -> bool:
        """A web page can send only a bare path, which has no destination here."""
        return exchange.target.startswith("/") and not self.origin(exchange)

    def origin(self, exchange: Exchange) -> str:
        """Where a request with a bare path is going, if it came inside an opened connection."""
        return self._origins.get(exchange.connection.stream, "")

    async def answer(self, exchange: Exchange) -> None:
        target = exchange.target
        if exchange.method == "CONNECT":
            target = f"https://{target}"
        elif target.startswith("/"):  # else it is a whole URL
            target = self.origin(exchange) + target
        if not (url := usable_url(target)):
            raise Refusal(400, "the target is not an address")
        await self.route(exchange, url)

    async def route(self, exchange: Exchange, url: httpx.URL) -> None:
        if self._is_ours(url):
            opened = False
        elif not (opened := self.opens(url.host)):
            self.tunnelled.add(url.host)
        if exchange.method != "CONNECT":
            await self.relay(exchange, url, provider_for(str(url)) or self.provider, store=opened)
        elif opened:
            await self._open(exchange, url)
        else:
            await self._tunnel(exchange, url)

    async def _open(self, exchange: Exchange, url: httpx.URL) -> None:
        """Serve the requests inside a connection. Node tunnels plain HTTP as well as TLS."""
        client, stream = _established(exchange), IOStream
        if is_tls := await _first_byte(client) == _TLS_HANDSHAKE:
            if url.host not in self._contexts:
                context = self._contexts[url.host] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                self._authority.issue_cert(url.host).configure_cert(context)
            wrap, stream = self._contexts[url.host].wrap_socket, SSLIOStream
            client = wrap(client, server_side=True, do_handshake_on_connect=False)
        inside = stream(client, max_buffer_size=MAX_BUFFER)
        self._origins[inside] = f"{'https' if is_tls else 'http'}://{exchange.target}"
        self.http.handle_stream(inside, (url.host, 0))
        if isinstance(inside, SSLIOStream):
            with suppress(OSError):
                await inside.wait_for_handshake()
            if "ALERT" in str(inside.error):
                self.say_once(
                    f"a client of {url.host} refused labkit's certificate; try --base-urls"
                )

    async def _tunnel(self, exchange: Exchange, url: httpx.URL) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                from_host, to_host = await self._dial(url, exchange.target)
        except (OSError, EOFError, asyncio.LimitOverrunError, httpx.ProxyError) as error:
            raise self.unanswered(url, error) from None
        with closing(to_host):
            from_client, to_client = await asyncio.open_connection(sock=_established(exchange))
            with closing(to_client):
                await asyncio.gather(_pipe(from_client, to_host), _pipe(from_host, to_client))

    async def _dial(
        self, url: httpx.URL, target: str
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to a host, through the user's proxy if there is one."""
        if not (proxy := self.proxy_for(url)):
            return await asyncio.open_connection(url.host, url.port or 443)
        secure = self.verify if proxy.url.scheme == "https" else None
        port = proxy.url.port or (443 if secure else 80)
        reader, writer = await asyncio.open_connection(proxy.url.host, port, ssl=secure)
        writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode())
        if proxy.raw_auth:
            credentials = base64.b64encode(b":".join(proxy.raw_auth))
            writer.write(b"Proxy-Authorization: Basic %s\r\n" % credentials)
        writer.write(b"\r\n")
        status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode("latin-1")
        if not status.startswith("2"):
            writer.close()
            raise httpx.ProxyError(status)
        return reader, writer


def _host(text: str) -> str:
    """The host that `--host` names, which may be given as a whole base URL."""
    url = usable_url(text.strip() if "://" in text else f"https://{text.strip()}")
    if not url or not re.fullmatch(r"[\w.:-]+", url.host):
        raise LabkitError("--host takes one host's whole name, such as gateway.example.com")
    return url.host


def _established(exchange: Exchange) -> socket.socket:
    """Grant a CONNECT, and take its socket from the HTTP server."""
    with closing(exchange.connection.detach()) as stream:
        stream.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return stream.socket.dup()


async def _first_byte(client: socket.socket) -> bytes:
    """Wait for the client's first byte, and return it without consuming it."""
    readable, loop = asyncio.Event(), IOLoop.current()
    loop.add_handler(client, lambda *_: readable.set(), IOLoop.READ)
    try:
        await readable.wait()
        return client.recv(1, socket.MSG_PEEK)
    except OSError:
        return b""
    finally:
        loop.remove_handler(client)


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except (OSError, NotImplementedError):  # TLS to the user's proxy cannot be half closed
        writer.close()


def _usual_roots() -> set[str]:
    """The root certificates of certifi and of the system."""
    loaded = ssl.create_default_context().get_ca_certs(binary_form=True)
    listed = _certificates(certifi.where()) | _certificates(ssl.get_default_verify_paths().capath)
    return listed | {ssl.DER_cert_to_PEM_cert(root).strip() for root in loaded}


def _own_roots() -> dict[str, set[str]]:
    """By variable, the roots that the user has named. requests falls back on curl's."""
    paths = {"REQUESTS_CA_BUNDLE": os.environ.get("CURL_CA_BUNDLE"), **os.environ}
    names = _REPLACE_ROOTS + _ADD_ROOTS + _IF_SET
    return {name: roots for name in names if (roots := _certificates(paths.get(name)))}


def _certificates(path: str | None) -> set[str]:
    """The certificates in a file or a folder, without any private key that is stored there."""
    found = set()
    for file in [Path(path), *Path(path).glob("*")] if path else []:
        with suppress(OSError):
            found.update(_CERTIFICATE.findall(file.read_text(encoding="latin-1")))
    return found
