"""Beside another scheduler: judge its binds, gangs and admissions, and write nothing."""
