"""The flags of `flipscope measure` and `flipscope compare`."""

from dataclasses import dataclass
from pathlib import Path

from flipscope.cli._flags import DEVICES, JSON, SEED, option, switch


@dataclass(frozen=True)
class Flags:
    """Each field is a flag of both commands."""

    perturb: list[str] | None = option(
        "KIND",
        "An edit of a word: typo, delete, recase, substitute or in-context. Or a change to a "
        "token: gaussian, uniform, laplace, resample, mask, swap, flip or replace. By default "
        "flip for bits, resample for other symbols, typo for generated text or a function of "
        "texts, and else gaussian, which for a text model is noise on its embeddings. Or a change "
        "to a whole example: reorder-options, reorder-shots, reorder (with --field), reformat, or "
        "FILE.py:FUNCTION to rewrite it.",
    )
    sigma: list[float] | None = option("S", "The noise's standard deviation. Default: 1.")
    count: list[int] | None = option("K", "Change K tokens at once.")
    rate: list[float] | None = option("R", "Change each token with this chance: 0.1 for 10%.")
    variants: list[str] | None = option(
        "COLUMN", "Replace each example by its variants in this column. Repeat it for more."
    )
    other_template: list[str] | None = option(
        "TEXT", "For reformat: a template to try. Repeat it for more."
    )
    everywhere: bool = switch(
        "--everywhere", "For substitute: change all of an entry's mentions together."
    )
    units: str | None = option(
        "KIND",
        "Of sigma: comparable (pixels in [-1, 1], or the embeddings' RMS; the default for "
        "loaded models) or native.",
    )
    value: str | None = option("V", "For replace: a number, or a word of one token.")
    values: str | None = option("A,B", "For flip: the bit's two values. Default: 0,1 or -1,1.")
    vocabulary: str | None = option(
        "N|A,B,..", "For resample: draw from 0 to N - 1, or from these symbols."
    )
    substitutes: Path | None = option(
        "FILE", "For substitute: a JSON object, or lines of a word and its alternatives."
    )
    context_model: str | None = option(
        "MODEL",
        "For in-context: a masked language model. Default: distilbert/distilbert-base-uncased.",
    )

    draws: int | None = option("R", "Visit every position of every example R times.")
    error: float | None = option(
        "E", "Sample until the interval is ±E of the estimate: 0.05 for ±5%."
    )
    max_passes: int | None = option("N", "With --error, stop after this much work anyway.")
    stochastic: bool | None = switch(
        "--stochastic/--no-stochastic",
        "Whether the model may answer differently twice. Default: yes for a URL only.",
        None,
    )
    limit: int | None = option("N", "Measure a seeded sample of N examples.")
    seed: int = SEED

    patch: int | None = option(
        "N", "A token is a square of N×N pixels. Default: 16, or 4 for small images."
    )
    offset: str | None = option(
        "N[,N]", "Start the grid of patches this many pixels down and across."
    )
    layout: str | None = option("AXES", "An array image's axes: chw, hwc or hw.")
    axis: int | None = option("N", "The axis of positions, if not 1: -1 for Conv1d.")
    embeddings: str | None = option("MODULE", "A token is a position of this module's output.")
    words: bool = switch("--words", "Change all the pieces of a word together.")
    characters: bool = switch("--characters", "A token is a character of the text, as for DNA.")
    alphabet: str | None = option(
        "ACGT", "The characters that count, and that resample draws from."
    )
    group: list[str] | None = option(
        "I,J,..", "Positions to change together. Repeat it for more groups."
    )
    where: str | None = option(
        "WHICH", "Count only these positions: 1,4,5 or 2:10, or first or second of a pair."
    )
    field: str | None = option("NAME", "The field of a record that edits change.")
    special: bool = switch("--special", "Count special tokens too, such as [CLS].")

    choice: list[str] | None = option(
        "ANSWER", "An answer that a language model picks among. Repeat it for each."
    )
    options: bool = switch(
        "--options", "A language model picks the likeliest of each example's options."
    )
    pattern: str | None = option(
        "REGEX", "Compare only this expression's first match in each answer."
    )
    key: str | None = option("NAME", "Compare only this field of each reply: a record, or JSON.")
    judge: str | None = option(
        "FILE.py:FUNCTION", "Says whether two answers that differ mean the same."
    )
    documents: str | None = option(
        "FILE", "For an embedding model or a reranker: the answer is the best of these."
    )
    top_k: int | None = option(
        "K", "With --documents, the answer is the set of the K best. Default: 1."
    )
    document_column: list[str] | None = option(
        "NAME", "The documents' column of texts. Give two for titles and then texts."
    )
    similarity: str | None = option(
        "KIND", "cosine, dot, euclidean or manhattan. Default: the model's own, or cosine."
    )
    threshold: float | None = option("T", "The answer is whether each score is above T.")
    tolerance: float | None = option("T", "The answer changes when an output moves by more than T.")
    each: bool = switch("--each", "The share of the other positions whose answer changes.")
    over: str | None = option(
        "WHICH", "With --each: later (for a causal model), others, or horizon."
    )

    column: list[str] | None = option(
        "NAME", "The data's input column or array. Give two for pairs of texts."
    )
    frame: bool = switch(
        "--frame", "Give a function the table as a data frame, categories included."
    )
    label: str | None = option("NAME", "The label column, or none.")
    labels: Path | None = option("FILE", "Labels in a file of their own.")
    by: str | None = option("COLUMN", "Give each slice's sensitivity, by this column or by length.")
    split: str | None = option("NAME", "The data's split, or a workbook's sheet.")
    encoding: str | None = option("NAME", "A text file's encoding, such as cp1250.")
    separator: str | None = option("CHAR", "A table's separator.")
    decimal: str | None = option(
        "MARK", "A table's decimal mark, . or , where 1,400 could be either."
    )
    header: bool | None = switch(
        "--header/--no-header", "Whether a table's first row names its columns.", None
    )

    generate: int | None = option(
        "N", "A language model's answer is its greedy text, of at most N tokens."
    )
    stop: list[str] | None = option(
        "TEXT",
        "A generated answer ends before this, with \\n for a new line. Repeat it for more. "
        "Default: for a base model, the start of the template's next example; '' for none.",
    )
    chat: bool = switch(
        "--chat/--no-chat", "Whether to use the model's chat template. Default: yes.", True
    )
    chat_template_kwargs: str | None = option(
        "JSON", 'Options for the chat template, as in {"enable_thinking": false}.'
    )
    system: str | None = option("TEXT", "A system prompt, for a chat model.")
    template: str | None = option(
        "TEXT", "Text around each example, with {} or {FIELD} where it goes and \\n for a new line."
    )
    shots: Path | None = option(
        "FILE", "Worked examples for the prompt, labelled and read as DATA is."
    )
    max_length: int | None = option("N", "Cut texts to N tokens.")
    revision: str | None = option("REF", "A hub model's branch, tag or commit.")
    dtype: str = option("TYPE", "Of the weights: float32, bfloat16, float16 or float64.", "float32")
    trust_remote_code: bool = switch(
        "--trust-remote-code", "Let a hub repository run its own code."
    )
    allow_pickle: bool = switch(
        "--allow-pickle", "Load weights that need unpickling, which can run code."
    )

    api_key_env: str | None = option(
        "VARIABLE", "For a URL: the environment variable that holds the key."
    )
    api_key_header: str | None = option(
        "NAME", "For a URL: send the key in this header, not as a bearer token."
    )
    concurrency: int | None = option(
        "N", "The most calls under way at once. Default: 8 if a URL or async, else 1."
    )
    temperature: str | None = option(
        "T", "For a URL: the sampling temperature, or none to send none. Default: 0."
    )
    length_field: str | None = option(
        "NAME", "For a URL: send --generate as max_tokens or max_completion_tokens."
    )
    extra: str | None = option("JSON", "For a URL: more fields for each request.")
    timeout: float | None = option(
        "S", "For a URL: seconds to wait for each attempt. Default: 120."
    )

    device: str = option("D", DEVICES, "auto")
    engine: str = option(
        "NAME", "auto; plain, the simple loop; or draft, to approximate under --draws.", "auto"
    )
    shortcut: list[str] | None = option("NAME", "Take exactly these shortcuts. Repeat it for each.")
    batch_size: int | None = option("N", "The most rows in a batch.")
    record_flips: bool = switch(
        "--record-flips/--no-record-flips", "Whether to keep every flip. By default, yes.", True
    )
    workers: int | None = option(
        "N", "Share the work among N processes, one a GPU if there are several."
    )
    scheduler: str | None = option(
        "URL", "Share the work on a Dask cluster, as in tcp://127.0.0.1:8786."
    )
    dry_run: bool = switch("--dry-run", "Print the expected passes, time and memory, and stop.")
    out: Path | None = option(
        "DIR", "Write the result here, with checkpoints from which the same command resumes."
    )
    as_json: bool = JSON

    @property
    def by_characters(self) -> bool:
        return self.characters or self.alphabet is not None
