"""Tools that call the operations of an OpenAPI document."""

from mas_runtime.tools.openapi.tool import ApiClient

__all__ = ["ApiClient"]
