"""From the flags that say what a changed answer is to a decision."""

from contextlib import suppress
from typing import Any

import flipscope as fs
from flipscope.cli._flags import given, refuse
from flipscope.cli._measure_flags import Flags
from flipscope.cli._terminal import tell
from flipscope.core import InputError
from flipscope.data import Examples


def decision_for(flags: Flags) -> Any:
    asked: list[Any] = []
    if flags.documents is not None:
        asked.append(_nearest(flags.documents, flags))
    else:
        cure = "goes with --documents. Add that, or leave it out."
        refuse(flags, "top_k", "similarity", "document_column", because=cure)
    if flags.choice:
        asked.append(fs.Choices(flags.choice))
    if flags.options:
        asked.append(fs.Choices())
    if flags.threshold is not None:
        asked.append(fs.Threshold(flags.threshold))
    if flags.tolerance is not None:
        asked.append(fs.Tolerance(flags.tolerance))
    if given(flags, "pattern", "key", "judge"):
        judge = None if flags.judge is None else fs.models.Script(flags.judge).function
        asked.append(fs.Same(flags.pattern, key=flags.key, judge=judge))
    if len(asked) > 1:
        raise InputError(
            "Give only one of --choice, --options, --documents, --pattern, --threshold and "
            "--tolerance. --key and --judge go with --pattern, or alone."
        )
    if flags.each:
        return fs.Each(*asked, **given(flags, "over"))
    refuse(flags, "over", because="is for --each. Add that, or leave it out.")
    return asked[0] if asked else None


def _nearest(source: str, flags: Flags) -> fs.Nearest:
    documents = _read(source, flags)
    for warning in documents.warnings:
        tell(_of_the_documents(warning))
    if documents.kind != "text":
        raise InputError(
            f"{source} holds no texts. Give --documents a file with one on each line, or a table "
            "of them."
        )
    k = 1 if flags.top_k is None else flags.top_k
    decision = fs.Nearest(documents, k, similarity=flags.similarity)
    # The reader may have chosen among columns, and this shows its choice.
    tell(f"Read {len(documents):,} documents, of which the first is {decision.documents[0][:60]!r}")
    return decision


def _read(source: str, flags: Flags) -> Examples:
    options: dict[str, Any] = {"label": "none", "encoding": flags.encoding}
    if not flags.document_column:
        with suppress(InputError):  # Any other fault comes up again below.
            return fs.data.read(source, columns=["title", "text"], **options)
    try:
        return fs.data.read(source, columns=flags.document_column, **options)
    except InputError as error:
        raise InputError(_of_the_documents(str(error))) from error


def _of_the_documents(message: str) -> str:
    return f"In the documents: {message.replace('--column', '--document-column')}"
