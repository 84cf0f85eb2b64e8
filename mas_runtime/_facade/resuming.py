from mas_runtime.engines.resuming import runtime_to_resume

__all__ = ["runtime_to_resume"]
