"""Input for asking what a change would do: past work as load, and changes on top."""
