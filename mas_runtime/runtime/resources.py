"""The former home of `Resources`. Import it from `mas_runtime.engines.resources`."""

from mas_runtime.engines.resources import Resources

__all__ = ["Resources"]
