"""A checkpoint: the finished pieces of one plan, in a file that only grows. This is a stored
format.

The file is a series of frames, each a length (8 bytes), a CRC-32 (4 bytes) and that much content: a
line of JSON, then the Arrow streams whose lengths it lists. The first frame says how the engines
started. Each later one holds every model's piece for a range of the draws that the plan asked for.
It holds no code, and a torn write costs only its last frame.
"""

import functools
import hashlib
import itertools
import json
import os
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from flipscope.core import current_format, kind_of, notes, writing
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.pieces import DraftCosts, Method, Piece, Tuning, as_bytes

_HEADER = struct.Struct("<QI")
_SECONDS_BETWEEN_SYNCS = 5.0

Stored = dict[int, tuple[int, Callable[[], Sequence[Piece]]]]
"""By its first draw: where a piece stops, and what reads it."""


def call_key(method: Method, draws: Draws) -> str:
    digest = hashlib.sha256(method.encode())
    for part in (draws.rows, draws.positions, draws.repeats):
        digest.update(np.ascontiguousarray(part, np.int64).data)
    return digest.hexdigest()[:32]


class Journal:
    def __init__(self, path: Path) -> None:
        """Takes up what the file holds. Whatever follows damage is made again."""
        self._path, self._length = path, 0
        self._stored: dict[str, Stored] = defaultdict(dict)
        self.tunings: dict[int, Tuning] = {}
        """Each model's, under its place among all the models. A resumed run takes the same."""
        self.started: Sequence[Piece] = ()
        self.samples: list[list[float]] = []
        """Some finished draws, which the model must repeat before the rest is used."""
        self.earlier_seconds = 0.0
        self._began = self._synced = time.monotonic()
        frames = list(_frames(path))
        if frames and kind_of(frames[0][0].get("format"), path) == "journal":
            self._take_up(frames)
        elif path.exists():
            notes.warning("%s is damaged, so its work starts afresh.", path)

    def _take_up(self, frames: list[tuple[dict[str, Any], int, int]]) -> None:
        # Requests that failed just before the run stopped may well be answered now.
        while len(frames) > 1 and any(p["counts"].get("failed") for p in frames[-1][0]["pieces"]):
            frames.pop()
        for at, names in frames[0][0]["shortcuts"].items():
            costs = frames[0][0].get("costs", {}).get(at, ())
            self.tunings[int(at)] = Tuning(tuple(names), tuple(DraftCosts(*own) for own in costs))
        self.started, self._length = self._read(0), frames[-1][2]
        for entry, offset, _ in frames[1:]:
            read = functools.partial(self._read, offset)
            self._stored[entry["call"]][entry["start"]] = entry["stop"], read
            self.samples += entry["samples"]
        self.earlier_seconds = frames[-1][0]["seconds"]

    def begin(self, tunings: dict[int, Tuning], started: Sequence[Piece]) -> None:
        if not self.started:
            self.started = started
            entry = {
                "format": current_format("journal"),
                "shortcuts": {at: own.shortcuts for at, own in tunings.items()},
                "costs": {at: own.costs for at, own in tunings.items()},
            }
            self._append(entry, started)

    def stored(self, key: str) -> Stored:
        """The pieces of a call that an earlier run made."""
        return self._stored.pop(key, {})

    def add(self, key: str, start: int, stop: int, pieces: Sequence[Piece], samples: Any) -> None:
        self._append({"call": key, "start": start, "stop": stop, "samples": samples}, pieces)

    def _append(self, entry: dict[str, Any], pieces: Sequence[Piece]) -> None:
        streams = [as_bytes(table) for piece in pieces for table in _tables(piece)]
        now = time.monotonic()
        entry |= {
            "seconds": self.earlier_seconds + now - self._began,
            "pieces": [_about(piece) for piece in pieces],
            "streams": [len(stream) for stream in streams],
        }
        content = b"".join([json.dumps(entry).encode(), b"\n", *streams])
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.truncate(self._length)  # A torn write may have left something after it.
                file.write(_HEADER.pack(len(content), zlib.crc32(content)) + content)
                file.flush()
                if now - self._synced > _SECONDS_BETWEEN_SYNCS:
                    os.fsync(file.fileno())
                    self._synced = now
        self._length += _HEADER.size + len(content)

    def _read(self, offset: int) -> list[Piece]:
        with self._path.open("rb") as file:
            file.seek(offset)
            line, _, rest = _content(file).partition(b"\n")
        entry = json.loads(line)
        ends = itertools.pairwise(itertools.accumulate(entry["streams"], initial=0))
        tables = (pa.ipc.open_stream(rest[start:end]).read_all() for start, end in ends)
        return [
            Piece(
                next(tables)["values"].to_numpy().reshape(about.pop("shape")),
                [next(tables) for _ in range(about.pop("clean"))],
                [next(tables) for _ in range(about.pop("flips"))],
                answers=[next(tables) for _ in range(about.pop("answers", 0))],
                **about,
            )
            for about in entry["pieces"]
        ]


def _tables(piece: Piece) -> list[pa.Table]:
    return [pa.table({"values": piece.values.ravel()}), *piece.clean, *piece.flips, *piece.answers]


def _about(piece: Piece) -> dict[str, Any]:
    return {
        "shape": piece.values.shape,
        "clean": len(piece.clean),
        "flips": len(piece.flips),
        "answers": len(piece.answers),
        "counts": {name: float(count) for name, count in piece.counts.items()},
        "warnings": list(piece.warnings),
        "largest_batch": int(piece.largest_batch),
    }


def _frames(path: Path) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Each frame's JSON, and where it starts and ends, up to the first that isn't whole."""
    if path.is_file():
        with path.open("rb") as file:
            start = 0
            while content := _content(file):
                yield json.loads(content.partition(b"\n")[0]), start, file.tell()
                start = file.tell()


def _content(file: BinaryIO) -> bytes:
    header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    length, checksum = _HEADER.unpack(header)
    content = file.read(min(length, os.fstat(file.fileno()).st_size))
    return content if zlib.crc32(content) == checksum else b""
