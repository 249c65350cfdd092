"""Who is calling over HTTP.

The Authority turns a bearer token, stored or signed by the team's issuer, into a Caller. The Gate lets only callers
through. Everything behind it takes its scope from the Caller, and from nothing else in the request.
"""
