"""The public interface as data. Run as a module on a release, it prints that release's snapshot."""

import dataclasses
import inspect
import json
from importlib import import_module

import click

from kernfill.kernels import maximum_mean_discrepancy
from tests.saved_models.pickles import fitted_estimators

MODULES = ("kernfill", "kernfill.kernels", "kernfill.estimators")
OPERATORS = {f"__{name}__" for name in ("call", "getitem", "add", "radd", "sub", "mul", "rmul")}


def interface():
    """By dotted name or command: its arguments, or None for what cannot be called."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            found.update(_described(f"{module.__name__}.{name}", getattr(module, name)))
    tested = maximum_mean_discrepancy([[0.0], [1.0]], [[2.0], [3.0]], permutations=9)
    found.update(_members("kernfill.kernels.maximum_mean_discrepancy()", type(tested)))
    command = import_module("kernfill.cli").kernfill
    return found | _learned_attributes() | _commands("$ kernfill", command)


def _learned_attributes():
    steps = (getattr(one, "steps", [("", one)]) for one in fitted_estimators().values())
    return {
        f"kernfill.estimators.{type(estimator).__name__}().{name}": None
        for own in steps
        for _, estimator in own
        for name in vars(estimator)
        if name.endswith("_")
    }


def _described(path, thing):
    if not inspect.isclass(thing):
        return {path: _arguments(thing)}
    if path.count(".") == 1 and dataclasses.is_dataclass(thing):
        # Users declare a kind of value. Its methods serve the learners.
        return {path: _arguments(thing), **_fields(path, thing)}
    made_by_users = not (issubclass(thing, Exception) or path == "kernfill.Model")
    return {path: _arguments(thing) if made_by_users else None, **_members(path, thing)}


def _fields(path, cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {f"{path}.{field.name}": None for field in fields if field.name[0] != "_"}


def _members(path, cls):
    own = (base for base in cls.__mro__ if base.__module__.startswith("kernfill"))
    names = {name for base in own for name in vars(base) if name[0] != "_" or name in OPERATORS}
    found = _fields(path, cls)
    for name in sorted(name for name in names if not name.endswith("_request")):
        member = getattr(cls, name)
        found[f"{path}.{name}"] = _arguments(member) if inspect.isfunction(member) else None
    return found


def _arguments(function):
    """For each, how it may be passed, and its default."""
    return {
        name: [one.kind.name, None if one.default is one.empty else repr(one.default)]
        for name, one in inspect.signature(function).parameters.items()
        if name != "self" and name[0] != "_"
    }


def _commands(path, command):
    arguments = {}
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            default = None if parameter.required else "optional"
            arguments[f"argument {len(arguments) + 1}"] = ["POSITIONAL_ONLY", default]
    found = {path: arguments}
    for option in (one for one in command.params if isinstance(one, click.Option)):
        default = option.default if isinstance(option.default, str | int | float) else None
        takes = "nothing" if option.is_flag else "several" if option.multiple else "a value"
        for flag in [*option.opts, *option.secondary_opts]:
            found[f"{path} {flag}"] = {takes: ["KEYWORD_ONLY", repr(default or None)]}
            for choice in getattr(option.type, "choices", ()):
                found[f"{path} {flag} {choice}"] = None
    for name, inner in getattr(command, "commands", {}).items():
        found |= _commands(f"{path} {name}", inner)
    return found


def breaks(released, current):
    """A line for each way in which a program written against the release could fail."""
    for path, old in released.items():
        if path not in current:
            yield f"{path} is gone"
        elif old is not None and current[path] is None:
            yield f"{path} can no longer be called"
        elif old is not None:
            yield from (f"{path}: {line}" for line in _argument_breaks(old, current[path]))


def _argument_breaks(old, new):
    for place, (name, (kind, default)) in enumerate(old.items()):
        if name not in new:
            yield f"{name} is gone"
            continue
        if new[name][0] != kind and new[name][0] != "POSITIONAL_OR_KEYWORD":
            yield f"{name} is passed in another way"
        elif kind.startswith("POSITIONAL") and list(new).index(name) != place:
            yield f"{name} has moved"
        if default is not None and new[name][1] != default:
            yield f"the default of {name} was {default}, and is {new[name][1]}"
    for name, (kind, default) in new.items():
        if name not in old and default is None and not kind.startswith("VAR"):
            yield f"{name} is new, and has no default"


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(item)}" for name, item in interface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
