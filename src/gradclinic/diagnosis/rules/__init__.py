"""The rules: events in, findings out. Each file here holds one rule, or one close family, whole."""

import pkgutil
from importlib import import_module

from gradclinic.diagnosis.report import KINDS, cause
from gradclinic.diagnosis.rule import Rule


def load_rules() -> tuple[list[type[Rule]], dict[str, str]]:
    """The rules in this folder, whose kinds it adds to `KINDS`, and the error of each file that does not load."""
    rules, broken = [], {}
    for file in pkgutil.iter_modules(__path__):
        try:
            module = import_module(f"{__name__}.{file.name}")
            for rule in Rule.__subclasses__():
                if rule.__module__ == module.__name__:
                    KINDS.update(rule.kinds)
                    rules.append(rule)
        except Exception as error:
            broken[f"the rule in {file.name}.py"] = cause(error)
    return rules, broken
