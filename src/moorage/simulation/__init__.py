"""A cluster in memory, which plays all that lies outside moorage, and the driver that runs it.

scenario ──► actors ◄──► server ◄──► connection ◄──► engine
                └──────── driver: one virtual clock ────┘
"""
