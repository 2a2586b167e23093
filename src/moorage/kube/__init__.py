"""Kubernetes' own vocabulary, with no state. Start at `meta`, then `pod`.

Most modules hold one API's objects, with only the fields that moorage reads; `kinds` lists them.
`decode` and `encode` turn JSON into those types and back. `writes` is all that the engine can ask
of an API server, and `conditions` is how any status condition is read and written.
"""
