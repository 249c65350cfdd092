"""Puts a validation failure into words that name the key and the remedy, and never quote a value."""

from pydantic import BaseModel, ValidationError

from contextengine.core.names import nearest


def describe(error: ValidationError, model: type[BaseModel]) -> str:
    problems = []
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            close = nearest(place, model.model_fields, limit=1)
            problems.append(f'"{place}" is not known' + (f'; did you mean "{close[0]}"?' if close else "; remove it"))
        else:
            message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
            problems.append(f'"{place}": {message}' if place else message)
    return "; ".join(problems)
