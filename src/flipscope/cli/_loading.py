"""From each MODEL, which may be a URL, and its flags to a loaded model."""

import json
from typing import Any

import flipscope as fs
from flipscope.cli._flags import given, refuse
from flipscope.cli._measure_flags import Flags
from flipscope.core import InputError
from flipscope.sensitivity import Model

_FOR_SERVERS = ("api_key_env", "api_key_header", "length_field", "timeout")
_FOR_LOCAL_MODELS = ("max_length", "revision", "chat")
_FOR_WEIGHTS = ("device", "dtype", "trust_remote_code", "allow_pickle")


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def check_model_flags(names: list[str], flags: Flags) -> None:
    urls = [name for name in names if is_url(name)]
    if urls == names:
        refuse(flags, *_FOR_LOCAL_MODELS, because="is for a local model. Leave it out.")
    if not urls:
        unused = [*_FOR_SERVERS, "temperature", "extra"]
        unused += [] if any(".py:" in name for name in names) else ["concurrency"]
        refuse(flags, *unused, because="is for a model that is a URL. Leave it out.")
    servers = {url.partition("#")[0].lower().split("/")[2] for url in urls}
    if flags.api_key_env and len(servers) > 1:
        raise InputError(
            "--api-key-env would send one key to several servers. Compare them from Python, where "
            "each Endpoint names its own."
        )


def load(name: str, flags: Flags, shots: Any = None) -> Model:
    prompting: dict[str, Any] = {
        "template": flags.template and unescaped(flags.template),
        "system": flags.system and unescaped(flags.system),
        "shots": shots,
        "generate": flags.generate,
        "stop": [unescaped(stop) for stop in flags.stop] if flags.stop else None,
        "chat_template_kwargs": _json("--chat-template-kwargs", flags.chat_template_kwargs),
    }
    if is_url(name):
        return fs.load_model(_endpoint(name, flags, prompting))
    model = fs.load_model(name, **prompting, **given(flags, *_FOR_LOCAL_MODELS, *_FOR_WEIGHTS))
    if flags.concurrency is None or ".py:" not in name or model.units is not None:
        return model
    return fs.load_model(fs.Application(model, concurrency=flags.concurrency))


def _endpoint(name: str, flags: Flags, prompting: dict[str, Any]) -> "fs.Endpoint":
    url, _, model = name.partition("#")
    options = prompting | {"extra": _json("--extra", flags.extra)}
    options = {option: value for option, value in options.items() if value is not None}
    if (temperature := flags.temperature) is not None:
        try:
            options["temperature"] = None if temperature.lower() == "none" else float(temperature)
        except ValueError as error:
            raise InputError(
                f"--temperature takes a number or none, not {temperature!r}."
            ) from error
    return fs.Endpoint(url, model, **options, **given(flags, *_FOR_SERVERS, "concurrency"))


def unescaped(text: str) -> str:
    return text.replace("\\n", "\n")


def _json(flag: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"{flag} takes JSON, as in '{{\"name\": false}}': {error}.") from error
