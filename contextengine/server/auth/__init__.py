"""Authentication of HTTP callers.

The Authority turns a bearer token, stored or signed by the team's issuer, into a Principal. `http/auth_gate.py` admits
only requests that have one. Everything behind it takes its scope from the Principal, and from nothing else.
"""
