from support.llama import llama

__all__ = ["llama"]
