"""`moorage check`: what would be refused, ignored or unqueued, and what hinders a switch.

Nothing here knows what moorage supports. It runs the engine and the checks of `run`, and collects
what they say.
"""
