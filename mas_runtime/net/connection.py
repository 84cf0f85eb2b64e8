"""The former home of `HttpError`, which is now in `mas_runtime.net.client`."""

from mas_runtime.net.client import HttpError

__all__ = ["HttpError"]
