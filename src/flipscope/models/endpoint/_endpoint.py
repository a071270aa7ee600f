"""`Endpoint`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from flipscope.core import InputError, finite, import_extra, one_of, whole_number
from flipscope.models.endpoint._address import checked_url, is_openai, key_variable, read_key
from flipscope.models.endpoint._forward import Requests
from flipscope.models.tasks import (
    Prompter,
    ReplyReadout,
    check_template,
    checked_shots,
    messages_for,
    needs_scores,
    shots_in_words,
    stop_strings,
)
from flipscope.sensitivity import Model, RawText, Same

_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
_OWN_FIELDS = ("model", "messages", "temperature", *_LENGTH_FIELDS, "stream", "n")
_MOST_CONCURRENCY = 512


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A chat model behind an OpenAI-compatible server. It needs the `openai` extra.

    It is measured under edits, such as `Typo()`, and is taken to be stochastic. Calling it on a
    list of examples gives their answers.

    Args:
        url: The server's base URL, which usually ends in /v1.
        model: The model's name on that server.
        api_key_env: The environment variable that holds the key. By default no key is sent, except
            OPENAI_API_KEY to OpenAI's own host.
        api_key_header: Send the key as it is in this header, and not as a bearer token.
        system: A system prompt.
        template: Text around each example, with `{}` where it goes or a record's `{fields}`.
        shots: Worked examples, sent as earlier turns: (example, answer) pairs, or `Examples`.
        generate: The most tokens in an answer, reasoning included. By default the server decides.
        stop: An answer ends before any of these strings.
        length_field: The name under which `generate` is sent: "max_tokens", or by default for
            OpenAI's own host, "max_completion_tokens".
        temperature: Sent unless it is `None`, since servers' defaults differ.
        chat_template_kwargs: Options for the server's chat template, such as
            `{"enable_thinking": False}`. vLLM, SGLang and llama.cpp take them.
        extra: More fields for each request's body, such as `{"reasoning_effort": "low"}`.
        concurrency: The most requests under way at once.
        timeout: Seconds to wait for each attempt.
        retries: Further attempts after a rate limit, a server's error or a time-out.
    """

    url: str
    model: str
    _: KW_ONLY
    api_key_env: str | None = None
    api_key_header: str | None = None
    system: str | None = None
    template: str | None = None
    shots: Any = field(default=(), hash=False)
    generate: int | None = None
    stop: str | Sequence[str] = ()
    length_field: str | None = None
    temperature: float | None = 0.0
    chat_template_kwargs: Mapping[str, Any] | None = field(default=None, hash=False)
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    concurrency: int = 8
    timeout: float = 120.0
    retries: int = 4

    def __post_init__(self) -> None:
        url = checked_url(self.url)
        if not isinstance(self.model, str) or not self.model.strip():
            raise InputError(
                "An endpoint needs the model's name on that server: Endpoint(url, model=NAME), or "
                "URL#NAME on the command line."
            )
        texts = self.api_key_env, self.api_key_header, self.system, self.template
        if not all(isinstance(text, str | None) for text in texts):
            raise InputError("api_key_env, api_key_header, system and template must be strings.")
        length_field = self.length_field or _LENGTH_FIELDS[is_openai(url)]
        checked = {
            "url": url,
            "shots": checked_shots(self.shots),
            "generate": None if self.generate is None else whole_number("generate", self.generate),
            "length_field": one_of("length field", length_field, _LENGTH_FIELDS),
            "stop": stop_strings(self.stop or ()),
            "temperature": None
            if self.temperature is None
            else finite("temperature", self.temperature),
            "chat_template_kwargs": _as_json(
                "chat_template_kwargs", self.chat_template_kwargs or {}
            ),
            "extra": _as_json("extra", self.extra),
            "concurrency": whole_number("concurrency", self.concurrency),
            "timeout": finite("timeout", self.timeout, zero=False),
            "retries": whole_number("retries", self.retries, 0),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.concurrency > _MOST_CONCURRENCY:
            raise InputError(
                f"Each request takes a thread, so keep concurrency to {_MOST_CONCURRENCY}."
            )
        if taken := [name for name in self.extra if name in (*_OWN_FIELDS, *self._own_settings())]:
            raise InputError(
                f"extra can't set {taken[0]}. Each request asks for one whole answer; for the "
                "rest, use model, system, temperature, generate and the other options."
            )
        check_template(self.template, takes_records=True)
        read_key(key_variable(url, self.api_key_env))
        import_extra("openai", "openai")

    def __repr__(self) -> str:
        return f"Endpoint({self.url!r}, model={self.model!r})"

    def __flipscope_identity__(self) -> Any:
        """A job may resume with another key, concurrency or patience."""
        return self.url, self.model, self.system, self.template, self.shots, self._settings()

    def __call__(self, examples: Sequence[Any]) -> list[str]:
        if isinstance(examples, str | Mapping):
            raise InputError("An endpoint takes a list of examples. Put this one in a list.")
        return list(Requests(self)(self, list(examples)))

    def request(self, example: Any) -> dict[str, Any]:
        """The body of the request for one example."""
        chat, text, _ = _Prompts(self).in_turns(example)
        chat = messages_for(chat, self.system, text)
        # A table gives every message all the fields that any of them has, and servers reject nulls.
        messages = [{name: value for name, value in m.items() if value is not None} for m in chat]
        try:
            json.dumps(messages, ensure_ascii=False).encode()
        except (TypeError, UnicodeError) as error:
            raise InputError(
                f"The example {example!a:.60} can't be sent as JSON ({error}). Correct or drop it."
            ) from error
        return {"model": self.model, "messages": messages, **self._settings()}

    def _own_settings(self) -> dict[str, Any]:
        fields = {
            "temperature": self.temperature,
            str(self.length_field): self.generate,
            "stop": list(self.stop) or None,
            "chat_template_kwargs": self.chat_template_kwargs or None,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _settings(self) -> dict[str, Any]:
        return {**self._own_settings(), **self.extra}

    def _as_model(self) -> Model:
        name = f"{self.url}#{self.model}"
        given = {"system": self.system, "template": self.template, **self._settings()}
        settings = [f"{name} = {value!r}" for name, value in given.items() if value is not None]
        settings += [shots_in_words(self.shots)] * bool(self.shots)
        encoder, forward = _Prompts(self), Requests(self)
        encoder.description = "chat completions" + f", with {', '.join(settings)}" * bool(settings)
        return Model(self, None, name, None, encoder, forward, _Answers(encoder, forward))


class _Prompts(Prompter, RawText):
    def __init__(self, endpoint: Endpoint) -> None:
        self.template, self.shots = endpoint.template, endpoint.shots


def _as_json(name: str, fields: Any) -> dict[str, Any]:
    try:
        return json.loads(json.dumps({**fields}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a JSON object of names and values: {error}.") from error


class _Answers(ReplyReadout):
    description = "the server's reply, without its reasoning"

    def __init__(self, encoder: Prompter, forward: Requests) -> None:
        super().__init__(encoder)
        self._forward = forward

    def warnings(self) -> list[str]:
        return self._forward.provenance.warnings()

    def deciding(self, model: Model, decision: Any) -> tuple[Model, Any]:
        if needs_scores(decision):
            raise InputError(
                f"{type(decision).__name__} needs scores, and an endpoint gives text. Leave out "
                "decision=, or pass Same(pattern) (--pattern) to pick the answer out of it."
            )
        forward = Requests(self._forward.endpoint)
        readout = _Answers(self.encoder, forward)
        return replace(model, forward=forward, readout=readout), decision or Same()
