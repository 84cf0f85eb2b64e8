"""The pydantic models that define the file formats. `schemas/` is generated from them, and a run reads only that."""
