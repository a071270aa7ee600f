"""The tasks. A new one is a module beside this, and a row here."""

from typing import Any

from flipscope.models.tasks._generation import generation
from flipscope.models.tasks._image import image_classifier
from flipscope.models.tasks._next_token import next_token
from flipscope.models.tasks._question_answering import question_answerer
from flipscope.models.tasks._reranking import has_one_score, reranker
from flipscope.models.tasks._task import Task, TaskOptions
from flipscope.models.tasks._text import text_model
from flipscope.models.tasks._token_classification import token_classifier
from flipscope.sensitivity import Model


def _causal_model(bare: Model, tokenizer: Any, options: TaskOptions) -> Model:
    return (next_token if options.generate is None else generation)(bare, tokenizer, options)


# A model gets the first row that lists its architecture and applies.
TASKS = {
    "reranking": Task("text", ("AutoModelForSequenceClassification",), reranker, has_one_score),
    "token-classification": Task("text", ("AutoModelForTokenClassification",), token_classifier),
    "question-answering": Task("text", ("AutoModelForQuestionAnswering",), question_answerer),
    "text-classification": Task("text", ("AutoModelForSequenceClassification",), text_model),
    "image-classification": Task("images", ("AutoModelForImageClassification",), image_classifier),
    "text-to-text": Task("text", ("AutoModelForSeq2SeqLM",), generation),
    "text-generation": Task(
        "text",
        ("AutoModelForCausalLM", "AutoModelForImageTextToText"),
        _causal_model,
        applies=lambda config: config is None or not config.is_encoder_decoder,
    ),
}
