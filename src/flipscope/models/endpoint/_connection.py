"""Sending requests, and telling a request that failed from a server that can't be used."""

import json
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol
from urllib.parse import parse_qsl

from flipscope.core import ModelUnavailable, import_extra, some
from flipscope.models.endpoint._address import is_openai, key_variable, read_key
from flipscope.models.endpoint._provenance import Origin, Provenance
from flipscope.models.endpoint._replies import Failure, reply, reply_in, tokens_in
from flipscope.models.endpoint._witnesses import Witnesses
from flipscope.models.tasks import before_stop
from flipscope.sensitivity import Reply

_USUAL_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
}
_TRIES_AFTER_A_FAILURE = 3
"""Of a request that worked before, to see if the server is still there."""
_SHORTEST_SECRET = 8
"""Shorter keys are placeholders such as "none", which an answer may hold by chance."""
_TRIES_FOR_THE_OLD_MODEL = 8
"""A router or a load balancer comes back to it, and a server that has changed doesn't."""


@dataclass(frozen=True)
class Server(Protocol):
    """What an `Endpoint` says about reaching its model."""

    url: str
    model: str
    _: KW_ONLY
    api_key_env: str | None
    api_key_header: str | None
    stop: Sequence[str]
    concurrency: int
    timeout: float
    retries: int

    def __call__(self, examples: Sequence[Any]) -> list[str]: ...

    def request(self, example: Any) -> dict[str, Any]: ...


@dataclass
class Exchange:
    """One request with its retries, and what came of it."""

    abandoned: threading.Event
    spent: Counter[str] = field(default_factory=Counter)
    received: Reply | Failure = field(init=False)
    origin: Origin = field(init=False)


class Connection:
    """Safe to share between threads. It alone holds the key."""

    def __init__(self, endpoint: Server, provenance: Provenance) -> None:
        self._openai, self._endpoint = import_extra("openai", "openai"), endpoint
        self._variable = key_variable(endpoint.url, endpoint.api_key_env)
        self._key = read_key(self._variable)
        self._current, self._lock = threading.local(), threading.Lock()
        self._provenance = provenance
        self._worked: dict[str, Any] | None = None
        """A request that the server has answered."""
        self._witnesses = Witnesses()
        base, _, query = endpoint.url.partition("?")
        itself = weakref.proxy(self)
        hooks = {"request": [lambda r: itself._prepare(r)], "response": [lambda r: itself._read(r)]}
        self._client = self._openai.OpenAI(
            base_url=base,
            default_query=dict(parse_qsl(query)),
            api_key="set in _prepare",
            timeout=endpoint.timeout,
            max_retries=endpoint.retries,
            # A redirect would take the key and the data to a host that the user didn't name.
            http_client=self._openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
        )
        weakref.finalize(self, self._client.close)

    def ask(self, body: dict[str, Any], exchange: Exchange) -> Reply:
        """The answer, which has `failed` if this request did and others may not."""
        received = self._send(body, exchange)
        if isinstance(received, Reply):
            with self._lock:
                if not received.failed:
                    self._check_model(exchange)
                    self._provenance.answers.append((hash(json.dumps(body)), exchange.origin))
                if not received.failed or self._worked is None:
                    self._worked = body
            if not received.failed and self._witnesses.note(body, received):
                self._check_answers(exchange)
            return received
        if self._worked is None or received.status in (401, 402, 404):
            raise self._unavailable(received)
        # An outage must stop the run, or the draws that it cost would count as done.
        for _ in range(_TRIES_AFTER_A_FAILURE):
            check = self._send(self._worked, exchange)
            if isinstance(check, Reply):
                return reply("", failed=True)
            received = check
        raise self._unavailable(received)

    def _check_model(self, exchange: Exchange) -> None:
        """Stop if a new model has taken the place of those that have answered so far."""
        new, known = exchange.origin.model, self._provenance.models
        if new is None or new in known:
            return
        check = Exchange(exchange.abandoned, exchange.spent)
        if known and not any(
            isinstance(self._send(self._worked or {}, check), Reply) and check.origin.model in known
            for _ in range(_TRIES_FOR_THE_OLD_MODEL)
        ):
            raise ModelUnavailable(
                f"{self._endpoint.url} changed during the run: {some(sorted(known))} answered at "
                f"first, and now {new} does. Measure again, and name a fixed version if you can."
            )
        known.add(new)

    def _check_answers(self, exchange: Exchange) -> None:
        """Stop if the server has changed its answers, though it may still give the same name."""

        def ask(body: dict[str, Any]) -> str | None:
            received = self._send(body, Exchange(exchange.abandoned, exchange.spent))
            return received if isinstance(received, Reply) and not received.failed else None

        if change := self._witnesses.change(ask):
            raise ModelUnavailable(
                f"{self._endpoint.url} changed during the run: it no longer repeats its earlier "
                f"answers, and now says {change[1]!r:.60} where it said {change[0]!r:.60}. Check "
                "the server, and measure again."
            )

    def _prepare(self, request: Any) -> None:
        """Runs before each attempt. The client fills in headers from the OPENAI_ variables."""
        exchange, endpoint = self._current.exchange, self._endpoint
        if exchange.abandoned.is_set():
            raise self._openai.OpenAIError("Abandoned.")
        for name in list(request.headers):
            if name == "authorization" or not (name in _USUAL_HEADERS or is_openai(endpoint.url)):
                del request.headers[name]
        if self._key is not None:
            header = endpoint.api_key_header
            request.headers[header or "Authorization"] = (
                self._key if header else f"Bearer {self._key}"
            )
        request.headers["Cache-Control"] = "no-cache"
        exchange.spent["requests"] += 1

    def _read(self, response: Any) -> None:
        """Runs after each attempt, so that the client retries an error inside a 200 as well."""
        exchange, content = self._current.exchange, {}
        response.read()
        with suppress(ValueError, TypeError):
            content = {**response.json()}
        exchange.spent.update(tokens_in(content))
        exchange.origin = Origin.of(content, response.headers)
        exchange.received = reply_in(response.status_code, content, response.text)
        if isinstance(exchange.received, Failure) and response.status_code == 200:
            response.status_code = 502

    def _send(self, body: dict[str, Any], exchange: Exchange) -> Reply | Failure:
        self._current.exchange = exchange
        try:
            with suppress(self._openai.APIStatusError):  # `_read` has noted it.
                self._client.post("/chat/completions", body=body, cast_to=str)
        except self._openai.APITimeoutError:
            return Failure(None, code="timeout")
        except self._openai.OpenAIError as error:
            return Failure(None, str(error.__cause__ or error))
        received = exchange.received
        if isinstance(received, Failure) or received.failed:
            return received
        text = self._hidden(received) if len(self._key or "") >= _SHORTEST_SECRET else received
        answer = before_stop(text, self._endpoint.stop)  # Not every server obeys them.
        return reply(answer.rstrip(), cut_short=received.cut_short and answer == text)

    def _hidden(self, text: str) -> str:
        """Without the key, which may follow a scheme such as "Basic"."""
        return text.replace(self._key.split()[-1], "[key]") if self._key else text

    def _unavailable(self, failure: Failure) -> ModelUnavailable:
        endpoint, status = self._endpoint, failure.status
        words = " ".join(self._hidden(failure.problem).split())[:300]
        said = f"{status}: {words}"
        if failure.code == "timeout":
            problem = (
                f"didn't answer within {endpoint.timeout:g} s. Raise timeout (--timeout), or lower "
                "concurrency (--concurrency) or generate (--generate)."
            )
        elif status is None:
            problem = (
                f"can't be reached ({words}). Check that the server is running, and the "
                "URL's host and port."
            )
        elif status in (401, 403):  # Servers quote parts of a wrong key, so their words stay out.
            problem = (
                f"refused the key in {self._variable} ({status}). Check that it is current, is for "
                f"this server, and may use {endpoint.model!r}."
                if self._key
                else f"wants a key ({status}). Put it in an environment variable, and name that in "
                "api_key_env (--api-key-env)."
            )
        elif status == 404:
            problem = (
                f"has no model {endpoint.model!r}, or no such path ({said}). Check the model's "
                "name, and the URL, which usually ends in /v1."
            )
        elif status == 402 or failure.code == "insufficient_quota":
            problem = f"says that the account has no credit left ({said}). Add some."
        elif status == 429:
            problem = (
                f"kept asking for fewer requests ({said}). Lower concurrency (--concurrency), or "
                "try again later."
            )
        elif status >= 500:
            problem = f"keeps failing ({said}). Check the model's name and the server's log."
        elif status >= 400:
            problem = (
                f"rejected a request ({said}). Check the model's name, and whether it needs "
                "another temperature, or none (--temperature), or length_field (--length-field)."
            )
        elif status >= 300:
            problem = f"redirects elsewhere ({status}). Give the final URL, perhaps with https."
        elif failure.code == "unfinished":
            problem = f"doesn't finish its answers ({words}). Check its log, or try again later."
        else:
            problem = f"sent no chat completion ({said}). Check the URL, which usually ends in /v1."
        return ModelUnavailable(f"{endpoint.url} {problem}")
