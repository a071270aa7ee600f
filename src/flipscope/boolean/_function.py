"""A Boolean function, held as its whole truth table."""

import functools
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flipscope.boolean import (
    _files,
    _formula,
    _fourier,
    _models,
    _packed,
    _queries,
    _sensitivity,
    _theory,
)
from flipscope.boolean._families import Family
from flipscope.boolean._limits import LIMITS, MAX_LISTED_BITS, check_limit, table_bits
from flipscope.boolean._result import BooleanAnalysis, NoiseLevel
from flipscope.core import FlipscopeWarning, InputError, PathLike, digest, versions

_RHOS = [*(step / 20 for step in range(19)), 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 1.0]


class BooleanFunction:
    """A function from strings of up to 30 bits to one bit. Every measure of it is exact.

    Make one with `from_table`, `from_formula`, `from_family`, `from_model` or `from_file`.
    String number i has bit j of i as its variable j.

    >>> f = BooleanFunction.from_family("majority", 3)
    >>> f.profile().tolist(), f.influences().tolist(), f.degree()
    ([2, 0, 6, 0], [0.5, 0.5, 0.5], 3)

    Attributes:
        bits: The number of variables.
        variables: Their names, in order.
        name: What the function is called in reports.
    """

    bits: int
    variables: tuple[str, ...]
    name: str
    _words: _packed.Words
    _source: dict[str, Any]
    _family: Family | None = None
    _warnings: Sequence[str] = ()

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError(
            "Make a BooleanFunction with from_table, from_formula, from_family, from_model or "
            "from_file, as in BooleanFunction.from_table([0, 1, 1, 0])."
        )

    @classmethod
    def _from_words(
        cls,
        words: _packed.Words,
        bits: int,
        *,
        name: str,
        source: dict[str, Any],
        variables: Sequence[str] | None = None,
    ) -> Self:
        function = cls.__new__(cls)
        function._words, function._source = words, source
        function.bits, function.name = bits, name
        function.variables = tuple(variables or (f"x{j}" for j in range(bits)))
        return function

    @classmethod
    def from_table(cls, table: ArrayLike) -> Self:
        """From 2ⁿ values, `table[i]` being f(x) where variable j of x is bit j of i.

        The values are booleans, 0 and 1, or the signs (-1)^f.
        """
        values = _packed.as_numbers(table, "The table")
        if values.ndim != 1:
            raise InputError(
                f"The table must be one row of 2ⁿ values, not an array of shape {values.shape}."
            )
        bits = _packed.bits_of_length(len(values), "The table")
        pieces = np.split(values, max(len(values) // _packed.CHUNK, 1))
        words = _packed.pack_values(pieces, bits, "The table")
        return cls._from_words(words, bits, name="table", source={"source": "table"})

    @classmethod
    def from_formula(cls, formula: str, bits: int | None = None) -> Self:
        """From a formula with `~ & ^ | -> <->` (tightest first), `maj(...)`, brackets, 0 and 1.

        `x3` is variable 3, unless the variables are `x1` to `xn`. Other names are put in
        alphabetical order. `bits` adds variables on which the function doesn't depend.

        >>> BooleanFunction.from_formula("a & (b | not c)").influences().tolist()
        [0.75, 0.25, 0.25]
        """
        words, variables = _formula.read_formula(formula, bits)
        name = " ".join(formula.split())
        name = name if len(name) <= 60 else f"{name[:59]}…"
        source = {"source": "formula", "formula": formula}
        return cls._from_words(words, len(variables), name=name, source=source, variables=variables)

    @classmethod
    def from_family(
        cls,
        name: str,
        bits: int,
        *,
        relevant: int | Sequence[int] | None = None,
        tribe_size: int | None = None,
        seed: int = 0,
    ) -> Self:
        """From a named family. `flipscope.boolean.Family` explains the names and the options."""
        family = Family(name, table_bits(bits), relevant=relevant, tribe_size=tribe_size, seed=seed)
        source = {
            "source": "family",
            "family": family.name,
            "relevant": list(family.relevant),
            "tribe_size": family.tribe_size,
            "seed": family.seed if family.name == "random" else None,
        }
        function = cls._from_words(family._words(), family.bits, name=family.name, source=source)
        function._family = family
        return function

    @classmethod
    def from_model(
        cls,
        model: Callable[[Any], Any],
        bits: int,
        *,
        signs: bool = False,
        dtype: Any = None,
        threshold: float | None = None,
        batch_size: int = 1024,
    ) -> Self:
        """From a model that maps a (string, bit) batch to bits, one score each, or two.

        A PyTorch module runs in evaluation mode, on its own device, and is left as found.

        Args:
            signs: Give the model (-1)^bit in place of 0 and 1.
            dtype: The inputs' type; with a `torch.dtype`, any callable gets tensors. By default
                a module with an `nn.Embedding` gets integers, another module its weights' type,
                and any other callable a NumPy array of integers.
            threshold: The function is 1 where the score, or the second score less the first, is
                above this. The default is 0, but scores that look like probabilities need it said.

        >>> BooleanFunction.from_model(lambda x: x[:, 0] > x[:, 1], 2).table().tolist()
        [0, 1, 0, 0]
        """
        bits = table_bits(bits)
        words = _models.model_table(
            model, bits, signs=signs, dtype=dtype, threshold=threshold, batch_size=batch_size
        )
        name = getattr(model, "__name__", type(model).__name__)
        source = {"source": "model", "signs": signs, "threshold": float(threshold or 0)}
        return cls._from_words(words, bits, name=name, source=source)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        output: int | str | None = None,
        dont_care: int | None = None,
        bits: int | None = None,
        encoding: str | None = None,
        separator: str | None = None,
    ) -> Self:
        """From an Espresso PLA, an IWLS `.truth` file, a CSV truth table or a `.npy` array.

        Args:
            output: Which of several outputs, by number (from 0) or by name.
            dont_care: The value, 0 or 1, to give strings that the file leaves unspecified.
            bits: How many columns of a CSV table are inputs, if its rows don't show it.
            encoding, separator: For text that isn't recognised without them.
        """
        if dont_care not in (None, 0, 1):
            raise InputError(f"--dont-care must be 0 or 1, not {dont_care!r}.")
        path = Path(path).expanduser()
        reading = _files.read_file(path, output, bits, encoding, separator)
        filled = _files.fill(reading, dont_care, str(path))
        source = {
            "source": "file",
            "file": path.name,
            "output": reading.output,
            "output_name": reading.output_name,
            "dont_care": int(bool(dont_care)) if filled else None,
            "filled": filled,
        }
        name = path.name + (f", output {reading.output}" if reading.outputs > 1 else "")
        name += f" ({reading.output_name})" if reading.output_name else ""
        function = cls._from_words(
            reading.ones, reading.bits, name=name, source=source, variables=reading.variables
        )
        function._warnings = reading.warnings
        for warning in reading.warnings:
            warnings.warn(warning, FlipscopeWarning, stacklevel=2)
        return function

    def __repr__(self) -> str:
        return f"<BooleanFunction {self.name!r} of {self.bits} bits>"

    def __eq__(self, other: Any) -> bool:
        """Functions are equal when their truth tables are, whatever their names."""
        if not isinstance(other, BooleanFunction):
            return NotImplemented
        return self.bits == other.bits and np.array_equal(self._words, other._words)

    def table(self) -> NDArray[np.uint8]:
        """The truth table, with a byte for each string."""
        return _packed.unpack(self._words)[: 1 << self.bits]

    def ones(self) -> int:
        """The number of strings on which the function is 1."""
        return _packed.count_ones(self._words, self.bits)

    def sensitivities(self) -> NDArray[np.uint8]:
        """s(f, x) for each string x: how many single flips change f(x). Up to 28 bits."""
        check_limit("sensitivities", self.bits)
        return _sensitivity.sensitivities(self._words, self.bits)

    def profile(self) -> NDArray[np.int64]:
        """K_0…K_n, where K_k counts the strings x with s(f, x) = k."""
        return self._profile.copy()

    def average_sensitivity(self) -> float:
        """The mean of s(f, x), also called total influence. It is not divided by n."""
        return int(self._profile @ np.arange(self.bits + 1)) / 2**self.bits

    def max_sensitivity(self) -> int:
        """The largest s(f, x)."""
        return int(np.flatnonzero(self._profile)[-1])

    def influences(self) -> NDArray[np.float64]:
        """For each variable, the share of strings on which flipping it changes f."""
        return _sensitivity.influences(self._words, self.bits)

    def fourier(self) -> NDArray[np.float64]:
        """The Fourier coefficients of (-1)^f. Up to 26 bits.

        Entry U is the mean of (-1)^(f(x) + Σ_{j ∈ U} x_j), where j ∈ U if bit j of U is 1.

        >>> BooleanFunction.from_family("and", 2).fourier().tolist()
        [0.5, 0.5, 0.5, -0.5]
        """
        check_limit("fourier", self.bits)
        return _fourier.coefficients(self._words, self.bits)

    def weight_by_degree(self) -> NDArray[np.float64]:
        """W_0…W_n, where W_k sums the squared coefficients of the sets of k variables."""
        return self._weights.copy()

    def degree(self) -> int:
        """The degree of f as a real polynomial: the largest k with W_k > 0."""
        return int(np.flatnonzero(self._weights)[-1])

    def noise_stability(self, rho: float) -> float:
        """Σ ρᵏ W_k: the correlation of f(x) and f(y), if y keeps each bit of x with chance ρ.

        The other bits are drawn afresh.
        """
        if not 0 <= rho <= 1:
            raise InputError(f"rho is the chance of keeping a bit, from 0 to 1, not {rho!r}.")
        return float(self._weights @ float(rho) ** np.arange(self.bits + 1))

    def noise_sensitivity(self, rho: float) -> float:
        """The chance that the same noise changes f: (1 - noise stability) / 2."""
        return (1 - self.noise_stability(rho)) / 2

    def block_sensitivity(self) -> int:
        """The most disjoint blocks of one string whose flips each change f. Up to 12 bits."""
        check_limit("block_sensitivity", self.bits)
        return _queries.block_sensitivity(self.table(), self.sensitivities())

    def certificate_complexity(self) -> int:
        """The most bits that any string must reveal to prove its value. Up to 14 bits."""
        check_limit("certificate_complexity", self.bits)
        return int(_queries.certificate_sizes(self.table()).max())

    def decision_tree_depth(self) -> int:
        """The least depth of a decision tree for f. Up to 14 bits."""
        check_limit("decision_tree_depth", self.bits)
        return _queries.decision_tree_depth(self.table())

    def decision_tree_size(self) -> int:
        """The fewest leaves of a decision tree for f. Up to 14 bits."""
        check_limit("decision_tree_size", self.bits)
        return _queries.decision_tree_size(self.table())

    def analyse(self, *, width: int = 32, layers: int = 2) -> BooleanAnalysis:
        """Every measure that is within its limit, as a result to save, plot or report.

        For a named family it adds what the ε = 0 theorem of Köver et al. (2026) says about
        transformers of this `width` and depth.
        """
        start = time.perf_counter()
        theorem = None if self._family is None else _theory.theorem(self._family, width, layers)
        spectrum = self.fourier() if self.bits <= LIMITS["fourier"] else None
        largest = None
        if spectrum is not None:
            self._weights = _fourier.weight_by_degree(spectrum)  # Saves transforming again.
            largest = _fourier.largest_coefficients(spectrum)
        listed = self.bits <= MAX_LISTED_BITS
        queries = (
            self.block_sensitivity,
            self.certificate_complexity,
            self.decision_tree_depth,
            self.decision_tree_size,
        )
        noise = [
            NoiseLevel(
                rho=rho,
                noise_stability=None if spectrum is None else self.noise_stability(rho),
                noise_sensitivity=None if spectrum is None else self.noise_sensitivity(rho),
                average_sensitivity_bound=_theory.noise_bound(rho, self.average_sensitivity()),
                max_sensitivity_bound=_theory.noise_bound(rho, self.max_sensitivity() ** 2),
            )
            for rho in _RHOS
        ]
        return BooleanAnalysis(
            name=self.name,
            bits=self.bits,
            variables=list(self.variables),
            ones=self.ones(),
            profile=self.profile().tolist(),
            average_sensitivity=self.average_sensitivity(),
            sensitivity=self.average_sensitivity() / self.bits,
            max_sensitivity=self.max_sensitivity(),
            influences=self.influences().tolist(),
            degree=None if spectrum is None else self.degree(),
            weight_by_degree=None if spectrum is None else self.weight_by_degree().tolist(),
            largest_coefficients=largest,
            noise=noise,
            **{m.__name__: m() if self.bits <= LIMITS[m.__name__] else None for m in queries},
            sensitivities=self.sensitivities().tolist() if listed else None,
            fourier=spectrum.tolist() if listed and spectrum is not None else None,
            theorem=theorem,
            limits={
                **dict.fromkeys(
                    ("degree", "weight_by_degree", "largest_coefficients", "noise_stability"),
                    LIMITS["fourier"],
                ),
                **{measure.__name__: LIMITS[measure.__name__] for measure in queries},
                **dict.fromkeys(("sensitivities", "fourier"), MAX_LISTED_BITS),
            },
            definition={
                **self._source,
                "fingerprint": digest(self._words.data),
                "versions": versions(),
            },
            warnings=list(self._warnings),
            seconds=time.perf_counter() - start,
        )

    @functools.cached_property
    def _profile(self) -> NDArray[np.int64]:
        return _sensitivity.packed_profiles(self._words, self.bits)[0]

    @functools.cached_property
    def _weights(self) -> NDArray[np.float64]:
        return _fourier.weight_by_degree(self.fourier())
