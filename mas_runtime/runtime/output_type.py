"""A pydantic model as the output schema of one turn, and as the type of its `output`."""

from __future__ import annotations

import dataclasses

from pydantic import BaseModel, PydanticUserError, ValidationError

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.runtime.result import Result
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import with_output_schema


class OutputType:
    def __init__(self, model: type[BaseModel]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise SetupError("output_type= must be a subclass of pydantic's BaseModel. Pass the class itself.")
        try:
            self._model, self._schema = model, model.model_json_schema()
        except PydanticUserError as error:
            raise SetupError(f"output_type={model.__name__} has no JSON Schema: {error.message}") from error

    def applied_to(self, runtime: Runtime) -> Runtime:
        return runtime.with_plan(with_output_schema(runtime.plan, self._schema))

    def parsed(self, result: Result) -> Result:
        """Raises RunError if the answer fails a validator, which a JSON Schema cannot express."""
        if result.status != "ok":
            return result
        try:
            return dataclasses.replace(result, output=self._model.model_validate_json(result.answer))
        except ValidationError as error:
            raise RunError(f"the answer in the session '{result.session}' does not fit output_type: {error}") from error
