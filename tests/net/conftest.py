from support.closed_port import closed_address

__all__ = ["closed_address"]
