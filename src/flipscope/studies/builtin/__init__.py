"""The built-in studies. Each is a row of `QUESTIONS`, and a folder of the same name.

config.py     the settings, and `PRESETS`
trials.py     what is computed, and `trials(config)`
analysis.py   from the trials' outcomes to numbers
wording.py    from those numbers to words, tables and panels: `summarise(config, outcomes)`
"""

import importlib
from typing import Any

from flipscope.core import unknown
from flipscope.studies.spec import Study

# They stand here so that listing the studies imports none of them, which would take seconds.
QUESTIONS = {
    "architectures": "Are transformers less sensitive than other models, on real images and text?",
    "constructions": "What do hand-set PARITY and FIRST transformers pay for longer strings?",
    "grokking": "Does sensitivity show progress while test accuracy is still flat?",
    "init-profiles": "Do randomly initialised transformers compute functions of low sensitivity?",
    "interventions": "Does training for low sensitivity buy robustness, and at what cost?",
    "learnability": "Which Boolean functions does training find, and how soon?",
    "normalisation": "Is it attention that makes transformers less sensitive, or a layer norm?",
    "perturbations": "Is the ranking of architectures a fact about the models, or about the noise?",
    "photographs": "Is a pretrained ViT less sensitive than ResNets, whatever changes the patch?",
    "plateau": "Is sensitivity a progress measure beyond modular addition?",
    "pretrained": "How much of the gap between a pretrained ViT and a CNN is a matter of units?",
    "profiles": "Does a function's whole profile matter, or only its average sensitivity?",
    "progress": "Does early sensitivity predict when a model will leave its plateau?",
    "regularisation": "What does lowering sensitivity buy, and what does it cost?",
    "remedies": "At equal budgets, what helps a transformer to learn a parity or FIRST?",
    "robustness": "Across many models, does low sensitivity go with robustness and flatness?",
    "sparse-vs-frequent": "Given two rules that both fit, does attention learn the less sensitive?",
    "spectral-bias": "Do attention kernels favour low degrees, and how tight are the robustness "
    "bounds?",
    "volume": "How much of parameter space holds PARITY, FIRST and MAJORITY as length grows?",
}

# These still run as they were released. Each has the reason not to rely on it, and its successor.
SUPERSEDED = {
    "architectures": "Run `normalisation` instead. Here the noise on text enters after a layer "
    "norm that the authors' noise passes through, and on images only the ViT normalises each "
    "patch, so these verdicts aren't tests of the paper.",
    "perturbations": "Run `normalisation` instead. These are the models of `architectures`, among "
    "which only the ViT normalises each patch, so the ranking confuses attention with that norm.",
    "plateau": "Run `progress` instead. Sensitivity sits at its ceiling in these runs, so they "
    "can't show whether it warns of a jump.",
    "pretrained": "Run `photographs` instead. Here one σ on 200 photographs can't tell the models "
    "apart, or show that the ViT's sensitivity stops growing with σ.",
    "regularisation": "Run `interventions` and `robustness` instead. Here the models are too "
    "little trained, and the seeds too few, to show what the penalty buys or costs.",
}


def cautions(name: str, question: str) -> list[str]:
    """What a result must say if it is of a superseded study, and not a user's of the same name."""
    ours = name in SUPERSEDED and question == QUESTIONS[name]
    return [f"This study is superseded. {SUPERSEDED[name]}"] if ours else []


def built_in(name: str) -> Study[Any]:
    if name not in QUESTIONS:
        raise unknown("study", name, QUESTIONS)
    config, trials, wording = (
        importlib.import_module(f"{__name__}.{name.replace('-', '_')}.{part}")
        for part in ("config", "trials", "wording")
    )
    parts = {"presets": config.PRESETS, "trials": trials.trials, "summarise": wording.summarise}
    return Study(name=name, question=QUESTIONS[name], **parts)
