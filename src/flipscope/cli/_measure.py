"""`flipscope measure` and `flipscope compare`, which take the same options."""

from flipscope import sensitivity
from flipscope.cli._flags import STRICT, WorseFlags, argument, given, option, switch, with_groups
from flipscope.cli._measure_flags import Flags
from flipscope.cli._terminal import enforce
from flipscope.core import InputError

_MODEL = "A hub name, a saved model's folder, file.py:function, or a server's URL#NAME."
_UNTIL_DECIDED = switch(
    "--until-decided", "Add examples in stages, and stop once the gate is decided."
)
DATA = argument(
    "DATA",
    "Lines of text, CSV, TSV, .xlsx, JSON, JSON Lines, Parquet, a folder of images, .npy, .npz, "
    "IDX, or hf:NAME.",
)


@with_groups
def measure(
    *,
    model: str = argument("MODEL", _MODEL),
    data: str = DATA,
    flags: Flags,
    fail_above: float | None = option(
        "S", "Exit with 3 if the sensitivity is shown to be above S."
    ),
    strict: bool = STRICT,
    until_decided: bool = _UNTIL_DECIDED,
) -> None:
    """Measure how often one changed token changes a model's answer."""
    from flipscope.cli._measuring import carry_out

    if fail_above is not None:
        sensitivity.check_limit("--fail-above", fail_above)
    elif strict or until_decided:
        raise InputError("--strict and --until-decided need a gate. Add --fail-above.")
    result = carry_out([model], data, flags, fail_above if until_decided else None)
    if fail_above is not None and result is not None:
        enforce(result, fail_above, strict)


@with_groups
def compare(
    *,
    models: list[str] = argument("MODEL MODEL...", _MODEL),
    data: str = DATA,
    flags: Flags,
    gate: WorseFlags,
    until_decided: bool = _UNTIL_DECIDED,
    architecture: list[str] | None = option(
        "NAME", "Give one for each model, to compare groups of seeds by architecture."
    ),
) -> None:
    """Compare models on the same examples. Repeat --perturb, --sigma, --count or --rate."""
    from flipscope.cli._measuring import carry_out

    gated, tolerance = given(gate) or until_decided, gate.tolerance()
    if gated and len(models) < 2:
        raise InputError("A gate on compare needs two or more models. For one, use measure.")
    sensitivity.named_by_architecture(models, architecture)  # Checks them before any model loads.
    result = carry_out(
        models, data, flags, tolerance if until_decided else None, architecture, sweeps=True
    )
    if gated and result is not None:
        enforce(result, tolerance, gate.strict)
