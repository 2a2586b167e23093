"""Brings pods that already run under quota, without restarting them.

Start at `phases`: `mapping` names each pod's queue, `check` judges it, and `writer` imports it.
"""
