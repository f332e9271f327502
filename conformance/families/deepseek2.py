from routed import adjust, rewrite

__all__ = ["adjust", "rewrite"]
