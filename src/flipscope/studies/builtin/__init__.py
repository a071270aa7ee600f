"""The built-in studies. Each is a row of `QUESTIONS`, and a package of the same name.

__init__.py   a docstring that gives the method, for the report and the study's page
trials.py     the settings, `PRESETS`, what is computed, and `trials(config)`
analysis.py   the claims, and the steps from outcomes to numbers: see `shared.summary.Analysis`
"""

import importlib
from functools import partial
from typing import Any

from flipscope.core import InputError, unknown
from flipscope.studies.spec import Study, StudyResult

# They stand here so that listing the studies imports none of them, which would take seconds.
QUESTIONS = {
    "constructions": "What do hand-set PARITY and FIRST transformers pay for longer strings?",
    "designs": "Does volume tell you how to build a model that learns PARITY?",
    "grokking": "Does sensitivity show progress while test accuracy is still flat?",
    "init-profiles": "Do randomly initialised transformers compute functions of low sensitivity?",
    "interventions": "Does training for low sensitivity buy robustness, and at what cost?",
    "learnability": "Which Boolean functions does training find, and how soon?",
    "normalisation": "Is it attention that makes transformers less sensitive, or a layer norm?",
    "photographs": "Is a pretrained ViT less sensitive than ResNets, whatever changes the patch?",
    "profiles": "Does a function's whole profile matter, or only its average sensitivity?",
    "progress": "Does early sensitivity predict when a model will leave its plateau?",
    "remedies": "At equal budgets, what helps a transformer to learn a parity or FIRST?",
    "robustness": "Across many models, does low sensitivity go with robustness and flatness?",
    "shielding": "What shields a pretrained ViT from a noisy patch: attention, or its norms?",
    "sparse-vs-frequent": "Given two rules that both fit, does attention learn the less sensitive?",
    "spectral-bias": "Do attention kernels favour low degrees, and how tight are the robustness "
    "bounds?",
    "twins": "Is it low sensitivity that makes a function easy, or symmetry among positions?",
    "volume": "How much of parameter space holds PARITY, FIRST and MAJORITY as length grows?",
}

# Deleted studies: the question that their stored results carry, their flaw, and their successors.
_SUPERSEDED = {
    "architectures": (
        "Are transformers less sensitive than other models, on real images and text?",
        "its noise on text entered after a layer norm that the authors' noise passes through, and "
        "on images only its ViT normalised each patch. Run `normalisation` instead.",
    ),
    "perturbations": (
        "Is the ranking of architectures a fact about the models, or about the noise?",
        "only its ViT normalised each patch, so its ranking confused attention with that norm. "
        "Run `normalisation` instead.",
    ),
    "plateau": (
        "Is sensitivity a progress measure beyond modular addition?",
        "sensitivity sat at its ceiling in its runs. Run `progress` instead.",
    ),
    "pretrained": (
        "How much of the gap between a pretrained ViT and a CNN is a matter of units?",
        "one σ on 200 photographs couldn't tell its models apart. Run `photographs` instead.",
    ),
    "regularisation": (
        "What does lowering sensitivity buy, and what does it cost?",
        "its models were too little trained, and its seeds too few. Run `interventions` and "
        "`robustness` instead.",
    ),
}


def built_in(name: str) -> Study[Any]:
    if name in _SUPERSEDED:
        raise InputError(_superseded(name))
    if name not in QUESTIONS:
        raise unknown("study", name, QUESTIONS)
    from flipscope.studies.builtin.shared.summary import summarise

    trials = module_of(name, "trials")
    return Study(
        name=name,
        question=QUESTIONS[name],
        presets=trials.PRESETS,
        trials=trials.trials,
        summarise=partial(summarise, module_of(name, "analysis"), method_of(name)),
    )


def module_of(name: str, *part: str) -> Any:
    """A study's package, or a module in it."""
    return importlib.import_module(".".join([__name__, name.replace("-", "_"), *part]))


def method_of(name: str) -> str:
    return (module_of(name).__doc__ or "").strip()


def cautions(result: StudyResult) -> list[str]:
    """The warning for a stored result of a deleted study, but not for a user's of the same name."""
    ours = result.study in _SUPERSEDED and result.question == _SUPERSEDED[result.study][0]
    warned = any("is superseded" in warning for warning in result.warnings)
    return [_superseded(result.study)] if ours and not warned else []


def _superseded(name: str) -> str:
    return f"The study {name} is superseded, because {_SUPERSEDED[name][1]}"
