"""A cluster in memory, which plays all that lies outside moorage, and the driver that runs it.

input ──► actors ◄──► server ◄──► connection ◄──► engine
             └──────── driver: one virtual clock ────┘
"""
