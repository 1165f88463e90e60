"""Addresses, endpoints, TLS, proxies and redaction."""
