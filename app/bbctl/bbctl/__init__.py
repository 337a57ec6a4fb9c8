"""bbctl: the operator's JSON-RPC client. It needs only the standard library."""
